// Convolution as a masked implicit GEMM. A block owns a tile of the output, and goes through the
// kernel elements that its rows have, gathering their inputs straight into shared memory.
#include <string>

#include "cc/cuda/gemm/ending.cuh"
#include "cc/cuda/gemm/gather.cuh"
#include "cc/cuda/gemm/packed_filter.cuh"
#include "cc/cuda/gemm/self_check.cuh"

namespace tfsc::cuda {
namespace {

template <class T, int kColumns>
__device__ __forceinline__ void MultiplyOnTensorCores(uint32_t stage, const Along& band,
                                                      const Along& filter,
                                                      BandSums<kColumns>& sums) {
#pragma unroll
  for (int piece = 0; piece < kLinePieces; piece += 2) {
    const Fragment upper = Rounded<T>(band.Load(stage, piece));
    const Fragment lower = Rounded<T>(band.Load(stage + kSide * kLineBytes, piece));
#pragma unroll
    for (int j = 0; j < kColumns / kSide; ++j) {
      const Fragment right = filter.Load(stage + j * kSide * kLineBytes, piece);
      AddProduct<T>(sums.of[j][0], upper, right);
      AddProduct<T>(sums.of[j][1], lower, right);
    }
  }
}

// Each lane has the same sums as it would have with tensor cores.
template <class T, int kColumns>
__device__ __forceinline__ void MultiplyPlainly(uint32_t stage, BandSums<kColumns>& sums) {
  using Stage = ConvolveStage<kColumns, false>;
  using Piece = Pack<T, kPieceBytes / sizeof(T)>;
#pragma unroll 1
  for (int piece = 0; piece < kLinePieces; ++piece) {
    const auto scales = LoadShared<Pack<float, 4>>(stage + Stage::ScalesAt(piece));
    Pack<float, Piece::kSize> left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      left[i] = Widened(LoadShared<Piece>(stage + (Warp() * kBandRows + 8 * i) * kLineBytes +
                                          Swizzled(Quad(), piece)));
#pragma unroll
      for (int d = 0; d < Piece::kSize; ++d) left[i][d] *= scales[i];
    }
#pragma unroll
    for (int j = 0; j < kColumns / 4; ++j) {
      const auto right = Widened(LoadShared<Piece>(stage + Stage::kFilter + j / 2 * 8 * kLineBytes +
                                                   Swizzled(Sums::Column(j % 2), piece)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = sums.of[j / 4][i / 2].At(i % 2, j % 4);
#pragma unroll
        for (int d = 0; d < Piece::kSize; ++d) sum += left[i][d] * right[d];
      }
    }
  }
}

template <int kColumns, bool kTensorCores>
using PipelineOf = Pipeline<ConvolveStage<kColumns, kTensorCores>::kBytes>;

template <class T, int kColumns, bool kTensorCores>
__global__ void __launch_bounds__(kTileThreads, kColumns <= 64 && kTensorCores ? 3 : 2)
    ConvolveTiles(TFSC_GRID_CONSTANT TileJob<T> job) {
  if (kTensorCores && !HasTensorCores<T>()) return __trap();
  PackFilter<kColumns>(job);
  const TilePlace place(job);
  if (place.tile >= job.slots / kTileRows) return;
  Gather<T, kColumns, kTensorCores> gather(job, place);
  const Along band(kLeft, Warp() * kBandRows * kLineBytes);
  const Along filter(kRight, ConvolveStage<kColumns, kTensorCores>::kFilter);
  BandSums<kColumns> sums{};
  PipelineOf<kColumns, kTensorCores>::Run(
      gather.steps, [&](uint32_t stage) { return gather.Load(stage); },
      [&](uint32_t stage) {
        if constexpr (kTensorCores) {
          MultiplyOnTensorCores<T>(stage, band, filter, sums);
        } else {
          MultiplyPlainly<T>(stage, sums);
        }
      });
  if (JoinParts(job, place, sums)) Ending<T, kColumns>(job, place).Write(sums);
}

template <class T, int kColumns, bool kTensorCores>
void Run(CudaBackend& backend, TileJob<T> job) {
  // The same on every GPU, so that the bits are too.
  constexpr int64_t kBusyBlocks = 256, kLeastSteps = 6, kMostParts = 8;
  static_assert(kBusyBlocks <= Counters::kArrivals);
  const int64_t owners = int64_t{job.slots} / kTileRows * job.tiling.panels;
  job.parts = std::clamp<int64_t>(
      std::min(kBusyBlocks / owners, job.tiling.most_steps / kLeastSteps), 1, kMostParts);
  const int64_t packs = job.parts > 1 ? owners * kTileRows * kColumns / 4 : 0;
  const bool fit = job.parts * packs * int64_t{sizeof(Pack<float, 4>)} <= job.conv.scratch_bytes;
  job.launched_parts = fit ? job.parts : 1;
  const Array<Pack<float, 4>> part_sums(backend, job.launched_parts * packs);
  const Array<char> filter(backend, FilterPieces(job.tiling) * kPieceBytes);
  job.part_sums = part_sums.data();
  job.filter = filter.data();
  job.chunks = std::min(kBusyBlocks, FilterPieces(job.tiling) / kTileThreads);
  static const std::string name = "ConvolveTiles " + std::to_string(kColumns);
  for (; job.first_part < job.parts; job.first_part += job.launched_parts, job.chunks = 0) {
    Launch(backend, name.c_str(), ConvolveTiles<T, kColumns, kTensorCores>,
           {std::max<int64_t>(owners * job.launched_parts, job.chunks), kTileThreads,
            PipelineOf<kColumns, kTensorCores>::Bytes(backend)},
           job);
  }
}

template <class T>
void RunAtWidth(CudaBackend& backend, const TileJob<T>& job) {
  const int width = job.tiling.width;
  if (!job.tiling.tensor_cores) {
    return (width == 32 ? Run<T, 32, false> : Run<T, 64, false>)(backend, job);
  }
  (width == 32   ? Run<T, 32, true>
   : width == 64 ? Run<T, 64, true>
   : width == 96 ? Run<T, 96, true>
                 : Run<T, 128, true>)(backend, job);
}

}  // namespace

void ConvolveByTiles(CudaBackend& backend, const Convolution& conv, const Table& table,
                     void* output, void* mean, void* variance) {
  const Tiling tiling(backend, conv);
  if (tiling.tensor_cores) CheckAtFirstUse(backend, Family::kConvolution, conv.type, tiling.width);
  const Plan& plan = static_cast<const Plan&>(*conv.plan);
  Array<char> copy;
  const AlignedRows features = Align(backend, conv.type, conv.features, plan.inputs(), conv.groups,
                                     conv.in_channels / conv.groups, copy);
  const Array<Spread<float>> spreads(backend, mean ? table.tiles() * conv.out_channels : 0);
  const bool aligned = CanPackOutput(conv, output) && conv.out_channels / conv.groups % 4 == 0;
  WithTileType(conv.type, [&](auto zero) {
    using T = decltype(zero);
    RunAtWidth(backend,
               TileJob<T>{Conv<T>(conv), tiling, features, int(plan.outputs()), int(table.slots()),
                          table.rows.data(), table.inputs.data(), table.edges.data(),
                          table.active.data(), table.active_counts.data(), static_cast<T*>(output),
                          aligned, spreads.data(), backend.counters()});
  });
  if (mean) JoinSpreads(backend, spreads, conv.out_channels, mean, variance);
}

int64_t MultiplyAddsOfTiles(CudaBackend& backend, const Convolution& conv, const Table& table) {
  const Tiling tiling(backend, conv);
  const auto counts = backend.Download(table.active_counts.data(), table.tiles());
  const auto active = backend.Download(table.active.data(), table.active.size());
  const auto inputs = backend.Download(table.inputs.data(), table.inputs.size());
  int64_t steps = 0;
  for (int64_t slot = 0; slot < table.slots(); slot += kBandRows) {
    const int64_t tile = slot / kTileRows;
    for (int64_t i = 0, counted = 0; i < counts[tile]; ++i) {
      const int32_t* const band =
          &inputs[active[tile * conv.kernel_volume + i] * table.slots() + slot];
      if (*std::max_element(band, band + kBandRows) < 0) continue;
      const int64_t end = CeilDiv((i + 1) * tiling.pieces, kLinePieces);
      steps += end - std::max(counted, i * tiling.pieces / kLinePieces);
      counted = end;
    }
  }
  return steps * kBandRows * (kLineBytes / SizeOf(conv.type)) * tiling.panels * tiling.width;
}

}  // namespace tfsc::cuda
