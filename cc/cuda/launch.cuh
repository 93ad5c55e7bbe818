// Starting kernels. Grids have one dimension and all shared memory is dynamic.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "cc/cuda/backend.h"

// Without __grid_constant__, each thread would copy an argument that holds an array to local
// memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define TFSC_GRID_CONSTANT const
#else
#define TFSC_GRID_CONSTANT const __grid_constant__
#endif

namespace tfsc::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr unsigned kAllLanes = ~0u;
// What every GPU gives a block without being asked. Two such blocks fit a multiprocessor of sm_86.
constexpr int kMostSharedBytes = 48 << 10;

extern __shared__ __align__(128) unsigned char shared_memory[];

void Check(cudaError_t error);

inline cudaStream_t StreamOf(const CudaBackend& backend) {
  return static_cast<cudaStream_t>(backend.place().stream);
}

// Queues a kernel, or several, by calling queue(). An observer knows them by `name`.
template <class Queue>
void Observed(CudaBackend& backend, const char* name, const Queue& queue) {
  if (backend.observer) backend.observer->Before(name);
  Check(queue());
  if (backend.observer) backend.observer->After();
}

struct Grid {
  int64_t blocks;
  int threads = kThreads;
  size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void Launch(CudaBackend& backend, const char* name, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > kInt32Max) throw std::runtime_error("CUDA: the job needs too many blocks.");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.blocks);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = StreamOf(backend);
  Observed(backend, name, [&] { return cudaLaunchKernelEx(&config, kernel, arguments...); });
}

template <class Body>
__global__ void __launch_bounds__(kThreads)
    ForEachKernel(int64_t count, TFSC_GRID_CONSTANT Body body) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) body(i);
}

// Runs body(i) in a thread of its own for each i below `count`. Warps take 32 consecutive ones.
template <class Body>
void ForEach(CudaBackend& backend, int64_t count, const Body& body,
             const char* name = __builtin_FUNCTION()) {
  Launch(backend, name, ForEachKernel<Body>, {CeilDiv(count, kThreads)}, count, body);
}

// Runs body(i, lane) in a whole warp for each i below `count`.
template <class Body>
void ForEachWarp(CudaBackend& backend, int64_t count, const Body& body,
                 const char* name = __builtin_FUNCTION()) {
  ForEach(
      backend, count * kWarp, [=] __device__(int64_t i) { body(i / kWarp, int(i % kWarp)); }, name);
}

// Runs body(row, column) for every `step`th column of a matrix.
template <class Body>
void ForEachCell(CudaBackend& backend, int64_t rows, int64_t columns, int step, const Body& body,
                 const char* name = __builtin_FUNCTION()) {
  const int64_t width = columns / step;
  ForEach(
      backend, rows * width, [=] __device__(int64_t i) { body(i / width, i % width * step); },
      name);
}

// Over the lanes that are a multiple of `step` apart. Each of them gets the same bits.
template <class T>
__device__ T WarpSum(T value, int step = 1) {
  for (int distance = kWarp / 2; distance >= step; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace tfsc::cuda
