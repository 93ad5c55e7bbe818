// The steps of a Normalization. A convolution that ends in one runs these too, for the same bits.
#pragma once

#include "cc/core/backend.h"
#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {

// Whether all that the job reads can be moved in packs of four.
inline bool CanPack(const Normalization& job) {
  return CanPack(job.channels,
                 {job.features, job.mean, job.variance, job.gamma, job.beta, job.residual});
}

// A job with its arrays typed. Each method takes N channels from channel `c` on.
template <class T>
struct Norm : Normalization {
  using Wide = WideOf<T>;

  __device__ const T* Features() const { return static_cast<const T*>(features); }

  template <int N>
  static __device__ Pack<Wide, N> Part(const void* vector, int64_t c) {
    return Load<N>(static_cast<const Wide*>(vector) + c);
  }

  template <int N>
  __device__ Pack<Wide, N> Scale(int64_t c) const {
    Pack<Wide, N> scale = Part<N>(gamma, c);
    const Pack<Wide, N> variances = Part<N>(variance, c);
    for (int i = 0; i < N; ++i) scale[i] *= InverseRoot(variances[i] + Wide(epsilon));
    return scale;
  }

  // Before the residual and the ReLU. Left to itself, the compiler might fuse in one kernel only.
  template <int N>
  __device__ Pack<Wide, N> Normalized(Pack<Wide, N> x, int64_t c) const {
    if (!mean) return x;
    const Pack<Wide, N> center = Part<N>(mean, c), scale = Scale<N>(c), shift = Part<N>(beta, c);
    for (int i = 0; i < N; ++i) x[i] = MultiplyAdd(x[i] - center[i], scale[i], shift[i]);
    return x;
  }

  template <int N>
  __device__ Pack<Wide, N> Residual(int64_t row, int64_t c) const {
    return residual ? Load<N>(static_cast<const T*>(residual) + row * channels + c)
                    : Pack<Wide, N>{};
  }

  template <int N>
  __device__ Pack<Wide, N> Apply(Pack<Wide, N> x, int64_t c, const Pack<Wide, N>& added) const {
    x = Normalized(x, c);
    for (int i = 0; i < N && residual; ++i) x[i] = Wide(T(x[i])) + added[i];
    for (int i = 0; i < N && relu; ++i) x[i] = Relu(x[i]);
    return x;
  }
};

}  // namespace tfsc::cuda
