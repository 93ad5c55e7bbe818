// What is asked of a GPU, or set up on it, only once.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "cc/cuda/cooperation.cuh"

namespace tfsc::cuda {

// There is one for each place, and it lives as long as the process.
struct Device {
  static constexpr size_t kPinnedBytes = 16 << 10;

  // The place must be on the thread's current GPU. Throws if this build cannot run there.
  static Device& At(const Place& place);

  int target;  // of the code that the driver chose; a newer GPU may be running an older one's
  Counters* counters;
  std::atomic<uint64_t> proved_kernels{0};

  // Sizes and faults come back through this. CUDA would stage a copy to pageable memory.
  void* pinned;
  std::mutex pinned_mutex;
};

// Such as "Tesla T4, of compute capability 7.5".
std::string DescribeGpu(int device);

}  // namespace tfsc::cuda
