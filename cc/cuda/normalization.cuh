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

// A job with its arrays typed. Each method takes N channels from channel `c` on, of R rows.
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
  template <int R, int N>
  __device__ __forceinline__ void Normalize(Pack<Wide, N> (&x)[R], int64_t c) const {
    if (!mean) return;
    const Pack<Wide, N> center = Part<N>(mean, c), scale = Scale<N>(c), shift = Part<N>(beta, c);
    for (auto& row : x) {
      for (int i = 0; i < N; ++i) row[i] = MultiplyAdd(row[i] - center[i], scale[i], shift[i]);
    }
  }

  template <int R, int N, class Index>
  __device__ __forceinline__ void Apply(Pack<Wide, N> (&x)[R], const Index (&rows)[R],
                                        int64_t c) const {
    Normalize(x, c);
    for (int r = 0; r < R && residual; ++r) {
      const auto added = Load<N>(static_cast<const T*>(residual) + rows[r] * channels + c);
      for (int i = 0; i < N; ++i) x[r][i] = Wide(T(x[r][i])) + added[i];
    }
    for (int i = 0; i < R * N && relu; ++i) x[i / N][i % N] = Relu(x[i / N][i % N]);
  }
};

}  // namespace tfsc::cuda
