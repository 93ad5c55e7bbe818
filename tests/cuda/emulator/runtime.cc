// Launches, copies and the runtime's other calls.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

// What a block may have without asking for more.
constexpr size_t kSharedBytes = 48 << 10;

namespace tfsc::cuda {
alignas(128) unsigned char shared_memory[kSharedBytes];
}

namespace emulator {

Controls emulator_controls;
Counts emulator_counts;

namespace {

std::mutex mutex;
std::map<void*, size_t> block_sizes;
std::map<void*, std::unique_ptr<char[]>> pinned_blocks;
thread_local int current_device = 0;

bool CountsDownToFailure(int& count) { return count >= 0 && count-- == 0; }

}  // namespace

bool OnDevice(const std::function<void()>& work) {
  std::lock_guard lock(mutex);
  if (CountsDownToFailure(emulator_controls.launches_until_failure)) return false;
  const Access access(current_device);
  work();
  return true;
}

void Copy(void* to, int to_device, const void* from, int from_device, size_t bytes) {
  if (bytes == 0) return;
  Demand(DeviceOf(to, bytes) == to_device && DeviceOf(from, bytes) == from_device,
         "A copy goes another way than it says, or past the end of a block.");
  if (to_device != from_device) {
    (to_device == kHost     ? emulator_counts.bytes_to_host
     : from_device == kHost ? emulator_counts.bytes_to_device
                            : emulator_counts.bytes_between_devices) += bytes;
  }
  const Access reading(from_device), writing(to_device);
  std::memcpy(to, from, bytes);
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const std::function<void()>& body) {
  using tfsc::cuda::shared_memory;
  const size_t bytes = config.dynamicSmemBytes;
  ++emulator_counts.launches;
  const bool ran = OnDevice([&] {
    Demand(config.gridDim.x > 0, "A grid must have a block.");
    Demand(bytes <= kSharedBytes, "A kernel takes more shared memory than every GPU gives it.");
    ASAN_POISON_MEMORY_REGION(shared_memory, kSharedBytes);
    ASAN_UNPOISON_MEMORY_REGION(shared_memory, bytes);
    RunGrid(
        config.gridDim.x, config.blockDim.x, [&] { std::memset(shared_memory, 0xFF, bytes); },
        body);
  });
  return ran ? cudaSuccess : cudaErrorLaunchFailure;
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMallocAsync(void** block, size_t bytes, cudaStream_t) {
  std::lock_guard lock(mutex);
  if (CountsDownToFailure(emulator_controls.allocations_until_failure) ||
      !(*block = Allocate(current_device, bytes))) {
    return cudaErrorMemoryAllocation;
  }
  block_sizes[*block] = bytes;
  const Access access(current_device);
  std::memset(*block, 0xFF, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, size_t bytes) {
  std::lock_guard lock(mutex);
  *block = new char[bytes];
  pinned_blocks[*block].reset(static_cast<char*>(*block));
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* block, cudaStream_t) {
  std::lock_guard lock(mutex);
  const auto entry = block_sizes.extract(block);
  Demand(!entry.empty(), "Only device memory can be freed.");
  Free(block, entry.mapped());
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  std::lock_guard lock(mutex);
  emulator_counts.copies_to_pageable += kind == cudaMemcpyDeviceToHost && !pinned_blocks.count(to);
  Copy(to, kind == cudaMemcpyDeviceToHost ? kHost : current_device, from,
       kind == cudaMemcpyHostToDevice ? kHost : current_device, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  std::lock_guard lock(mutex);
  Demand(DeviceOf(to, bytes) == current_device, "Only the device's own memory can be filled.");
  ++emulator_counts.fills;
  const Access access(current_device);
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  ++emulator_counts.waits;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  Demand(device >= 0 && device < kMostDevices, "There is no such device.");
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}
