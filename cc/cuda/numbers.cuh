// The types of features, and moving them several at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <initializer_list>
#include <type_traits>

#include "cc/core/array.h"

namespace tfsc::cuda {

template <class T>
using WideOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// N neighbouring values, aligned so that one or two instructions move them.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  using Value = T;
  static constexpr int kSize = N;

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }

  T values[N];
};

template <class T, int N>
__device__ Pack<WideOf<T>, N> Widened(const Pack<T, N> stored) {
  Pack<WideOf<T>, N> wide;
  for (int i = 0; i < N; ++i) wide[i] = WideOf<T>(stored[i]);
  return wide;
}

template <int N, class T>
__device__ Pack<WideOf<T>, N> Load(const T* from) {
  return Widened(*reinterpret_cast<const Pack<T, N>*>(from));
}

template <int N, class T>
__device__ void Store(const Pack<WideOf<T>, N>& wide, T* to) {
  Pack<T, N> stored;
  for (int i = 0; i < N; ++i) stored[i] = T(wide[i]);
  *reinterpret_cast<Pack<T, N>*>(to) = stored;
}

// NaN stays NaN.
template <class Wide>
__device__ Wide Relu(Wide value) {
  return value < 0 ? 0 : value;
}

inline __device__ float MultiplyAdd(float a, float b, float c) { return __fmaf_rn(a, b, c); }
inline __device__ double MultiplyAdd(double a, double b, double c) { return __fma_rn(a, b, c); }
inline __device__ float InverseRoot(float value) { return rsqrtf(value); }
inline __device__ double InverseRoot(double value) { return rsqrt(value); }

inline bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// Whether the rows of all these arrays can be moved in packs of four.
inline bool CanPack(int64_t channels, std::initializer_list<const void*> arrays) {
  return channels % 4 == 0 && std::all_of(arrays.begin(), arrays.end(), IsAligned);
}

// Calls body(T{}).
template <class Body>
void WithType(FloatType type, const Body& body) {
  switch (type) {
    case FloatType::kFloat16:
      return body(__half{});
    case FloatType::kBfloat16:
      return body(__nv_bfloat16{});
    case FloatType::kFloat32:
      return body(float{});
    case FloatType::kFloat64:
      return body(double{});
  }
}

// Calls body(Pack<T, 4>{}) or body(Pack<T, 1>{}).
template <class Body>
void WithPack(FloatType type, bool can_pack, const Body& body) {
  WithType(type, [&](auto zero) {
    can_pack ? body(Pack<decltype(zero), 4>{}) : body(Pack<decltype(zero), 1>{});
  });
}

}  // namespace tfsc::cuda
