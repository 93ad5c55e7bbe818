// How tensor cores take each type, where the target has them for it.
#pragma once

#include <mma.h>

#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {

namespace wmma = nvcuda::wmma;

template <class T>
struct TensorCore {
  static constexpr bool kExists = false;
};

template <class T, int D>
struct TensorCoreOf {
  using Operand = T;
  static constexpr bool kExists = true;
  static constexpr int kDepth = D;
  template <class Fragment>
  static __device__ void Round(Fragment&) {}
};

template <>
struct TensorCore<__half> : TensorCoreOf<__half, 16> {};

// To the nearest, and away from zero on ties. A tensor core would just drop the low bits.
inline __device__ float RoundedToTf32(float value) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  return wmma::__float_to_tf32(value);
#else
  return value;  // never reached: this target has no TF32
#endif
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <>
struct TensorCore<__nv_bfloat16> : TensorCoreOf<__nv_bfloat16, 16> {};

template <>
struct TensorCore<float> : TensorCoreOf<wmma::precision::tf32, 8> {
  template <class Fragment>
  static __device__ void Round(Fragment& fragment) {
#pragma unroll
    for (int i = 0; i < fragment.num_elements; ++i) fragment.x[i] = RoundedToTf32(fragment.x[i]);
  }
};
#endif

template <class Fragment, class T>
__device__ __forceinline__ void LoadShared(Fragment& fragment, const T* matrix, unsigned pitch) {
  wmma::load_matrix_sync(fragment, matrix, pitch);
}

// For these types nvcc forgets that the matrix is in shared memory, and makes slow generic loads.
// This is the instruction behind load_matrix_sync with the state space named, so a fragment's
// layout stays the hardware's own affair.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define TFSC_LOAD_SHARED(use, layout, T, Operand, depth, type)                                    \
  __device__ __forceinline__ void LoadShared(                                                     \
      wmma::fragment<wmma::matrix_##use, 16, 16, depth, Operand, wmma::layout##_major>& fragment, \
      const T* matrix, unsigned pitch) {                                                          \
    static_assert(sizeof(fragment) == 4 * sizeof(uint32_t));                                      \
    uint32_t words[4];                                                                            \
    asm volatile("wmma.load." #use ".sync.aligned." #layout ".m16n16k" #depth ".shared." #type    \
                 " {%0, %1, %2, %3}, [%4], %5;"                                                   \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                 \
                 : "r"(uint32_t(__cvta_generic_to_shared(matrix))), "r"(pitch)                    \
                 : "memory");                                                                     \
    memcpy(&fragment, words, sizeof(words));                                                      \
  }
#define TFSC_LOAD_SHARED_EACH_WAY(...)  \
  TFSC_LOAD_SHARED(a, row, __VA_ARGS__) \
  TFSC_LOAD_SHARED(a, col, __VA_ARGS__) \
  TFSC_LOAD_SHARED(b, row, __VA_ARGS__) \
  TFSC_LOAD_SHARED(b, col, __VA_ARGS__)
TFSC_LOAD_SHARED_EACH_WAY(__nv_bfloat16, __nv_bfloat16, 16, bf16)
TFSC_LOAD_SHARED_EACH_WAY(float, wmma::precision::tf32, 8, tf32)
#undef TFSC_LOAD_SHARED_EACH_WAY
#undef TFSC_LOAD_SHARED
#endif

}  // namespace tfsc::cuda
