// What is summed to find a channel's mean and variance.
#pragma once

#include "cc/cuda/backend.h"
#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {

// Values are measured from a center near them, so that a large mean cannot swamp a small variance.
template <class Wide>
struct alignas(16) Spread {
  using Total = Spread<double>;

  __device__ void Take(Wide value) {
    deviations += value - center;
    squares += (value - center) * (value - center);
    count += 1;
  }

  __device__ void Add(Spread other) {
    if (other.count == 0) return;
    if (count == 0) center = other.center;
    const Wide between = center + (other.center - center) * (other.count / (count + other.count));
    MoveTo(between);
    other.MoveTo(between);
    deviations += other.deviations;
    squares += other.squares;
    count += other.count;
  }

  __device__ void MoveTo(Wide new_center) {
    const Wide shift = center - new_center;
    squares += shift * (2 * deviations + count * shift);
    deviations += count * shift;
    center = new_center;
  }

  __device__ Total Widened() const { return {center, deviations, squares, count}; }

  Wide center, deviations, squares, count;
};

// The mean and variance of each column of [parts, channels] spreads.
void JoinSpreads(CudaBackend& backend, const Array<Spread<float>>& spreads, int64_t channels,
                 void* mean, void* variance);

}  // namespace tfsc::cuda
