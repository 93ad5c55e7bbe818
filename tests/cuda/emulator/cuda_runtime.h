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

struct alignas(16) int4 {
  int x, y, z, w;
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
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <class T>
T __ldg(const T* from) {
  return *from;
}

template <class T>
T __ldcg(const T* from) {
  return *from;
}

inline unsigned __ballot_sync(unsigned /*all lanes*/, int vote) {
  const uint64_t* const votes = emulator::SyncWarp(vote != 0);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }

template <class T>
T __shfl_sync(unsigned /*all lanes*/, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, emulator::SyncWarp(bits) + lane, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ distance);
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

inline unsigned atomicOr(unsigned* to, unsigned bits) { return std::exchange(*to, *to | bits); }
inline unsigned atomicXor(unsigned* to, unsigned bits) { return std::exchange(*to, *to ^ bits); }
inline unsigned atomicInc(unsigned* to, unsigned last) {
  return std::exchange(*to, *to >= last ? 0 : *to + 1);
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorLaunchFailure,
  cudaErrorInsufficientDriver,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidDeviceFunction,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaMemPoolAttrReleaseThreshold };

using cudaStream_t = struct Stream*;
using cudaEvent_t = std::chrono::steady_clock::time_point*;
using cudaMemPool_t = int;

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaDeviceProp {
  const char* name;
  int major, minor;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaMallocAsync(void** block, size_t bytes, cudaStream_t);
cudaError_t cudaMallocHost(void** block, size_t bytes);
cudaError_t cudaFreeAsync(void* block, cudaStream_t);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int* device);

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "emulated failure"; }
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, int, void*) { return cudaSuccess; }

inline cudaError_t cudaMalloc(void** block, size_t bytes) {
  return cudaMallocAsync(block, bytes, nullptr);
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"Emulated GPU", 7, 0};
  return cudaSuccess;
}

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
cudaError_t Launch(const cudaLaunchConfig_t& config, const std::function<void()>& body);
}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  ++emulator::emulator_counts.attribute_queries;
  attributes->ptxVersion = emulator::emulator_controls.ptx_version;
  return attributes->ptxVersion ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...),
                "A kernel's arguments are copied as bytes.");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA 12.0 allows 4 KiB of arguments.");
  return emulator::Launch(*config, [&] { kernel(arguments...); });
}
