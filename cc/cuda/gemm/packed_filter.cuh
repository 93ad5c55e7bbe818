// Rounds the filter as the product takes it, pads it with zeros, and lays it out in lines.
#pragma once

#include "cc/cuda/gemm/tile_job.cuh"

namespace tfsc::cuda {

// With the columns in this order, a lane's four sums of a row are neighbouring channels.
__device__ __forceinline__ int ColumnOfLine(int line) {
  return line / 16 * 16 + line % 8 / 2 * 4 + line / 8 % 2 * 2 + line % 2;
}

TFSC_ANYWHERE inline int64_t FilterPieces(const Tiling& tiling) {
  return int64_t{tiling.panels} * tiling.most_steps * tiling.width * kLinePieces;
}

template <int kColumns, class T>
__device__ __forceinline__ void PackFilter(const TileJob<T>& job) {
  using Piece = Pack<T, kPieceBytes / sizeof(T)>;
  const Conv<T>& conv = job.conv;
  const Tiling& tiling = job.tiling;
  ShareWork(job.counters, job.chunks, [&](unsigned chunk) {
#pragma unroll 1
    for (int64_t at = chunk * kTileThreads + threadIdx.x; at < FilterPieces(tiling);
         at += job.chunks * kTileThreads) {
      const uint32_t step = at / (kColumns * kLinePieces), panel = step / tiling.most_steps;
      const uint32_t along = step % tiling.most_steps * kLinePieces + at % kLinePieces;
      const int element = along / tiling.pieces, first = along % tiling.pieces * Piece::kSize;
      const int column =
          panel % tiling.column_blocks * kColumns + ColumnOfLine(at / kLinePieces % kColumns);
      const bool exists = element < conv.kernel_volume && column < conv.columns;
      const int64_t channel = panel / tiling.column_blocks * conv.columns + column;
      const int64_t start = exists ? conv.FirstWeight(element, channel) : 0;
      Piece piece;
#pragma unroll
      for (int i = 0; i < Piece::kSize; ++i) {
        const float weight =
            exists && first + i < conv.depth ? conv.Weight(start, first + i, channel) : 0;
        piece[i] = T(kIsTf32<T> && tiling.tensor_cores ? ForTf32(weight) : weight);
      }
      reinterpret_cast<Piece*>(job.filter)[at] = piece;
    }
  });
}

}  // namespace tfsc::cuda
