// Farthest-point sampling, with a block for each cloud. Each thread owns some of the tree's leaves.
#include "cc/core/farthest_points.h"

#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {
namespace {

constexpr int kSamplingThreads = 512, kSamplingWarps = kSamplingThreads / kWarp;

template <class T>
__device__ Candidate<T> BestOfWarp(Candidate<T> best) {
  for (int apart = kWarp / 2; apart > 0; apart /= 2) {
    best = best.Or({__shfl_xor_sync(kAllLanes, best.distance, apart),
                    __shfl_xor_sync(kAllLanes, best.index, apart)});
  }
  return best;
}

template <class T>
__global__ void __launch_bounds__(kSamplingThreads)
    SampleCloud(TFSC_GRID_CONSTANT SamplingView<T> view) {
  const int64_t cloud = blockIdx.x, end = view.chosen_splits[cloud + 1];
  const int64_t first_leaf = view.tree.leaves + (view.splits[cloud] >> kLeafBits);
  const int64_t last_leaf = view.tree.leaves + ((view.splits[cloud + 1] - 1) >> kLeafBits);
  int32_t newest = view.splits[cloud];
  for (int64_t i = view.chosen_splits[cloud]; i < end; ++i) {
    if (threadIdx.x == 0) view.chosen[i] = newest;
    Candidate<T> best = Candidate<T>::None();
    for (int64_t node = first_leaf + threadIdx.x; node <= last_leaf; node += kSamplingThreads) {
      Candidate<T>& known = view.Farthest(cloud, node, view.leaf_depth);
      if (view.IsAffected(node, known, newest)) known = view.Refresh(cloud, node, newest);
      best = best.Or(known);
    }
    // Steps take turns with two buffers, so one barrier is enough.
    auto* const of_warps = reinterpret_cast<Candidate<T>*>(shared_memory) + i % 2 * kSamplingWarps;
    best = BestOfWarp(best);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = best;
    __syncthreads();
    newest = BestOfWarp(of_warps[threadIdx.x % kSamplingWarps]).index;
  }
}

}  // namespace

template <class T>
void ChooseFarthest(CudaBackend& backend, const SamplingView<T>& view) {
  Launch(backend, "SampleCloud", SampleCloud<T>,
         {view.clouds, kSamplingThreads, 2 * kSamplingWarps * sizeof(Candidate<T>)}, view);
}

Array<int32_t> CudaBackend::FarthestPoints(const Sampling& job) {
  return FarthestPointsOn(*this, job);
}

}  // namespace tfsc::cuda
