// The part of CUDA's runtime and of its device functions that cc/cuda uses.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "emulator.h"

#define CUDART_VERSION 12000
#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct alignas(16) float4 {
  float x, y, z, w;
};

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
extern dim3 threadIdx, blockIdx, gridDim;

inline void __syncthreads() { emulator::SyncBlock(false); }
inline int __syncthreads_or(int vote) { return emulator::SyncBlock(vote); }
inline void __syncwarp() { emulator::SyncWarp(0); }
inline void __trap() { emulator::Demand(false, "A kernel trapped."); }
inline void __threadfence() {}  // blocks run one after another
inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return std::fma(a, b, c); }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }
inline double rsqrt(double value) { return 1 / std::sqrt(value); }
inline float4 __ldcg(const float4* from) { return *from; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __ballot_sync(unsigned /*all lanes*/, int vote) {
  const uint64_t* const votes = emulator::SyncWarp(vote != 0);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

template <class T>
T __shfl_xor_sync(unsigned /*all lanes*/, T value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, emulator::SyncWarp(bits) + (threadIdx.x % 32 ^ distance), sizeof(T));
  return value;
}

// There are none for floats, whose order would change the bits.
template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
void atomicMin(T* to, T value) {
  *to = std::min(*to, value);
}

template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
T atomicAdd(T* to, T value) {
  return std::exchange(*to, *to + value);
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorLaunchFailure,
  cudaErrorInsufficientDriver,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorNoKernelImageForDevice,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaMemPoolAttrReleaseThreshold };

using cudaStream_t = struct Stream*;
using cudaEvent_t = std::chrono::steady_clock::time_point*;
using cudaMemPool_t = int;

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaMallocAsync(void** block, size_t bytes, cudaStream_t);
cudaError_t cudaFreeAsync(void* block, cudaStream_t);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int* device);

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "emulated failure"; }
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, int, void*) { return cudaSuccess; }

inline cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) {
  *pool = 0;
  return cudaSuccess;
}

inline cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new std::chrono::steady_clock::time_point;
  return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *event = std::chrono::steady_clock::now();
  return cudaSuccess;
}

inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
  return cudaSuccess;
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

namespace emulator {
cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& body);
cudaError_t AllowSharedBytes(const void* kernel, size_t bytes);
}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  attributes->ptxVersion = emulator::emulator_controls.ptx_version;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
  return emulator::AllowSharedBytes(reinterpret_cast<void*>(kernel), bytes);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...),
                "A kernel's arguments are copied as bytes.");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA 12.0 allows 4 KiB of arguments.");
  return emulator::Launch(*config, reinterpret_cast<void*>(kernel), [&] { kernel(arguments...); });
}
