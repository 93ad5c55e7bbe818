// The main loops copy whole pieces, and check nothing. Rows that do not suit them are copied first.
#pragma once

#include "cc/cuda/gemm/pipeline.cuh"

namespace tfsc::cuda {

// Rows in which each group of channels starts a piece, and is filled up with zeros.
struct AlignedRows {
  const char* data;
  int pieces;  // of a group
  int pitch;   // the bytes of a row

  __device__ const char* Piece(int group, int piece) const {
    return data + (group * pieces + piece) * kPieceBytes;
  }
};

// `values` is [rows, groups, width]. The result points to it, or else to `copy`.
inline AlignedRows Align(CudaBackend& backend, FloatType type, const void* values, int64_t rows,
                         int64_t groups, int64_t width, Array<char>& copy) {
  const int64_t bytes = width * SizeOf(type), padded = RoundUp(bytes, kPieceBytes);
  if (bytes != padded || !IsAligned(values)) {
    using Piece = Pack<uint16_t, kPieceBytes / 2>;
    copy = Array<char>(backend, rows * groups * padded);
    ForEachCell(backend, rows * groups, padded / 2, Piece::kSize,
                [from = static_cast<const uint16_t*>(values), count = bytes / 2, padded,
                 to = copy.data()] __device__(int64_t group, int64_t first) {
                  Piece piece;
#pragma unroll
                  for (int i = 0; i < Piece::kSize; ++i) {
                    piece[i] = first + i < count ? from[group * count + first + i] : 0;
                  }
                  *reinterpret_cast<Piece*>(to + group * padded + first * 2) = piece;
                });
    values = copy.data();
  }
  return {static_cast<const char*>(values), int(padded / kPieceBytes), int(groups * padded)};
}

}  // namespace tfsc::cuda
