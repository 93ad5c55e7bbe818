// Convolution as a masked implicit GEMM. A block owns a tile of the output, and goes through the
// kernel elements that its rows have, gathering their inputs straight into shared memory.
#include <string>

#include "cc/cuda/gemm/gather.cuh"

namespace tfsc::cuda {
namespace {

// Finishes and writes the thread's sums in the patch.
template <class Sums, class T>
__device__ __forceinline__ void WriteSums(const TileJob<T>& job, const TilePlace& place,
                                          int round) {
  const Conv<T>& conv = job.conv;
  const int64_t row = job.rows[place.tile * kTileRows + Sums::OwnRow(round)];
  if (row < 0) return;
  const int in_group = place.panel % job.tiling.column_blocks * job.tiling.width;
  const int first = place.group * int(conv.columns) + in_group, count = conv.columns - in_group;
  if (!job.aligned_output) {
#pragma unroll 1
    for (int i = 0; i < Sums::kPacks * 4; ++i) {
      const int column = Sums::OwnColumn(i / 4) + i % 4;
      if (column < count)
        conv.Write(row, first + column, Load<1>(Sums::Own(i / 4) + i % 4), job.output);
    }
    return;
  }
  // A load cannot pass a store, so several residuals are read before the first result is written.
  constexpr int kAtOnce = Sums::kPacks / 2;
#pragma unroll 1
  for (int done = 0; done < Sums::kPacks; done += kAtOnce) {
    Pack<float, 4> residuals[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int column = Sums::OwnColumn(done + i);
      if (column < count) residuals[i] = conv.ending.template Residual<4>(row, first + column);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int column = Sums::OwnColumn(done + i);
      if (column >= count) continue;
      Store(conv.Finish(row, first + column, Load<4>(Sums::Own(done + i)), residuals[i]),
            job.output + row * conv.out_channels + first + column);
    }
  }
}

// The sums of a tile's parts, in the order in which its threads hold them.
template <class Sums, class T>
class PartSums {
 public:
  __device__ PartSums(const TileJob<T>& job, const TilePlace& place)
      : job_(job), owner_(place.tile * place.panels + place.panel) {}

  // Parts that take turns on one buffer are added in the same order as those side by side.
  __device__ __forceinline__ void Keep(int part, int round) const {
#pragma unroll 1
    for (int pack = 0; pack < Sums::kPacks; ++pack) {
      Pack<float, 4> sums = Load<4>(Sums::Own(pack));
      if (job_.first_part > 0) AddTo(sums, At(part, round, pack));
      Store(sums, At(part, round, pack));
    }
  }

  // Whether all other parts have been kept. The fences put each block's sums before its arrival.
  __device__ __forceinline__ bool IsLastToArrive() const {
    __threadfence();
    __syncthreads();
    const bool last = __syncthreads_or(threadIdx.x == 0 && Arrive() == job_.parts - 1);
    __threadfence();
    return last;
  }

  // Puts the thread's totals in the patch.
  __device__ __forceinline__ void Add(int round) const {
    Pack<float, 4> totals[Sums::kPacks] = {};
#pragma unroll 1
    for (int part = 0; part < job_.launched_parts; ++part) {
#pragma unroll
      for (int pack = 0; pack < Sums::kPacks; ++pack) AddTo(totals[pack], At(part, round, pack));
    }
#pragma unroll
    for (int pack = 0; pack < Sums::kPacks; ++pack) Store(totals[pack], Sums::Own(pack));
  }

 private:
  __device__ int Arrive() const {
    __threadfence();
    const int earlier = atomicAdd(job_.arrivals + owner_, 1);
    __threadfence();
    return earlier;
  }

  __device__ float* At(int part, int round, int pack) const {
    const int turn = ((owner_ * job_.launched_parts + part) * Sums::kRounds + round) * Sums::kPacks;
    return job_.part_sums + ((turn + pack) * kThreads + threadIdx.x) * 4;
  }

  // Reads past the L1 cache, which does not follow other multiprocessors' writes.
  static __device__ void AddTo(Pack<float, 4>& sums, const float* others) {
    const float4 other = __ldcg(reinterpret_cast<const float4*>(others));
    sums = {{sums[0] + other.x, sums[1] + other.y, sums[2] + other.z, sums[3] + other.w}};
  }

  const TileJob<T>& job_;
  const int owner_;
};

template <class SomeStage, bool kBundled, bool kTensorCores, class T>
__device__ __forceinline__ void ConvolveTile(const TileJob<T>& job) {
  using Sums = Patch<SomeStage>;
  using Gather = std::conditional_t<kBundled, BundleGather<SomeStage, kTensorCores>,
                                    ElementGather<SomeStage, kTensorCores>>;
  const TilePlace place(job);
  Gather gather(job, place);
  Product<SomeStage, kTensorCores> product;
  RunPipeline<SomeStage>(
      gather.steps, [&](SomeStage& stage) { gather.Load(stage); },
      [&](const SomeStage& stage) { product.Add(stage); });

  const bool whole = job.parts == 1;
  const PartSums<Sums, T> parts(job, place);
  Sums::Drain(product, [&](int round) {
    whole ? WriteSums<Sums>(job, place, round) : parts.Keep(place.part, round);
  });
  if (whole || !parts.IsLastToArrive()) return;
#pragma unroll 1
  for (int round = 0; round < Sums::kRounds; ++round) {
    parts.Add(round);
    WriteSums<Sums>(job, place, round);
  }
}

template <class SomeStage, bool kBundled, bool kTensorCores>
__global__ void __launch_bounds__(kThreads, 2)
    ConvolveTiles(TileJob<typename SomeStage::Value> job) {
  if constexpr (kProductExists<SomeStage, kTensorCores>) {
    ConvolveTile<SomeStage, kBundled, kTensorCores>(job);
  } else {
    __trap();
  }
}

// Rounds the filter as the product takes it, pads it with zeros and lays it out as the kernel reads
// it. The same launch clears the first `owners` arrivals.
template <class T>
Array<T> PackFilter(CudaBackend& backend, const TileJob<T>& job, int owners) {
  constexpr int kDepth = kStepBytes / sizeof(T);
  const Conv<T> conv = job.conv;
  const Tiling tiling = job.tiling;
  const int64_t panels =
      (tiling.bundled ? 1 : conv.kernel_volume) * conv.groups * tiling.column_blocks;
  const int64_t panel_size = int64_t{tiling.steps} * tiling.width * kDepth;
  const Array<T> packed(backend, panels * panel_size);
  ForEachCell(
      backend, panels, panel_size, 1,
      [=, to = packed.data(), arrivals = job.arrivals] __device__(int64_t panel, int64_t at) {
        if (panel == 0 && at < owners) arrivals[at] = 0;
        const unsigned line = at / kDepth, along = line / tiling.width * kDepth + at % kDepth;
        const unsigned d = along % tiling.element_depth, owner = panel / tiling.column_blocks;
        const int64_t element =
            tiling.bundled ? along / tiling.element_depth : owner / unsigned(conv.groups);
        const int64_t group = owner % unsigned(conv.groups);
        const int64_t column = panel % tiling.column_blocks * tiling.width + line % tiling.width;
        float weight = 0;
        if (element < conv.kernel_volume && d < conv.depth && column < conv.columns) {
          weight = conv.Weights(element, group * conv.columns + column)[d * conv.WeightStep()];
        }
        if (std::is_same_v<T, float> && tiling.tensor_cores) weight = RoundedToTf32(weight);
        to[panel * panel_size + at] = T(weight);
      });
  return packed;
}

template <class T, int kColumns, bool kBundled, bool kTensorCores>
void Run(CudaBackend& backend, TileJob<T> job) {
  using SomeStage = ConvolveStage<T, kColumns>;
  // The same on every GPU, so that the bits are too.
  constexpr int64_t kBusyBlocks = 256, kElementsPerPart = 4;
  static_assert(kBusyBlocks <= kColumns * SomeStage::kDepth, "PackFilter clears each arrival.");
  const int64_t blocks = job.slots / kTileRows * job.conv.groups * job.tiling.column_blocks;
  const int64_t most_parts = kBundled ? 1 : CeilDiv(job.conv.kernel_volume, kElementsPerPart);
  job.parts = std::clamp<int64_t>(kBusyBlocks / blocks, 1, most_parts);
  const int64_t owners = job.parts > 1 ? blocks : 0, size = owners * kTileRows * kColumns;
  job.launched_parts =
      job.parts * size * int64_t{sizeof(float)} <= job.conv.scratch_bytes ? job.parts : 1;
  const Array<float> part_sums(backend, job.launched_parts * size);
  const Array<int> arrivals(backend, owners);
  job.part_sums = part_sums.data();
  job.arrivals = arrivals.data();
  const Array<T> filter = PackFilter(backend, job, owners);
  job.filter = filter.data();
  static const std::string name =
      "ConvolveTiles " + (kBundled ? "bundled" : std::to_string(kColumns));
  for (; job.first_part < job.parts; job.first_part += job.launched_parts) {
    Launch(backend, name.c_str(), ConvolveTiles<SomeStage, kBundled, kTensorCores>,
           {blocks * job.launched_parts, kThreads, kStages * sizeof(SomeStage)}, job);
  }
}

template <class T, bool kTensorCores>
void RunAtWidth(CudaBackend& backend, const TileJob<T>& job) {
  if (job.tiling.bundled) return Run<T, 32, true, kTensorCores>(backend, job);
  if (job.tiling.width == 32) return Run<T, 32, false, kTensorCores>(backend, job);
  if (job.tiling.width == 64) return Run<T, 64, false, kTensorCores>(backend, job);
  if (job.tiling.width == 96) return Run<T, 96, false, kTensorCores>(backend, job);
  if constexpr (kTensorCores) Run<T, 128, false, true>(backend, job);
}

template <class T>
void Choose(CudaBackend& backend, const Conv<T>& conv, const Table& table, void* output) {
  const Tiling tiling(backend, conv);
  const int piece = tiling.bundled ? Tiling::kBundleUnit : 16 / sizeof(T);
  const TileJob<T> job{conv,
                       tiling,
                       int(table.slots()),
                       table.rows.data(),
                       table.inputs.data(),
                       table.edges.data(),
                       table.active.data(),
                       table.active_counts.data(),
                       IsAligned(conv.features) && conv.depth % piece == 0,
                       CanPackOutput(conv, output) && conv.columns % 4 == 0,
                       static_cast<T*>(output)};
  (tiling.tensor_cores ? RunAtWidth<T, true> : RunAtWidth<T, false>)(backend, job);
}

}  // namespace

void ConvolveByTiles(CudaBackend& backend, const Convolution& conv, const Table& table,
                     void* output) {
  WithType(conv.type, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!std::is_same_v<T, double>) Choose(backend, Conv<T>(conv), table, output);
  });
}

int64_t MultiplyAddsOfTiles(CudaBackend& backend, const Convolution& conv, const Table& table) {
  const Tiling tiling(backend, conv);
  int64_t bands = table.tiles() * kBands;
  if (!tiling.bundled) {
    const auto counts = backend.Download(table.active_counts.data(), table.tiles());
    const auto active = backend.Download(table.active.data(), table.active.size());
    bands = 0;
    for (int64_t tile = 0; tile < table.tiles(); ++tile) {
      for (int i = 0; i < counts[tile]; ++i) {
        bands += __builtin_popcount(active[tile * conv.kernel_volume + i].bands);
      }
    }
  }
  const int64_t columns = conv.groups * tiling.column_blocks * tiling.width;
  return bands * kBandRows * tiling.steps * tiling.step_depth * columns;
}

}  // namespace tfsc::cuda
