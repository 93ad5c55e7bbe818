// Runs CUDA kernels on the host, for tests. The headers beside this one stand in for CUDA's.
//
// A block's threads are fibers, and each runs as far as it can before the next one starts. So a
// missing barrier gives another result in another order of threads. Memory starts as NaN, and the
// host may not touch it. Misuse aborts.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>

namespace emulator {

// Tests set these through ctypes.
struct Controls {
  int order = 0;         // 0: ascending, 1: descending, others: shuffled with that seed
  int ptx_version = 90;  // of the code that is run, or 0 if there is none for this GPU
  int allocations_until_failure = -1;
  int launches_until_failure = -1;
  int spoils_products = 0;
  int counts_bank_conflicts = 0;  // which is slow
};
extern "C" Controls emulator_controls;

// What has happened since the process began. Tests read these through ctypes.
struct Counts {
  using Count = std::atomic<int64_t>;
  Count launches, cub_calls, fills, waits;
  Count attribute_queries, copies_to_pageable;
  Count tensor_core_multiply_adds;
  Count bank_conflicts;  // the extra turns that the accesses in ptx.cuh would take
  Count bytes_to_host, bytes_to_device, bytes_between_devices;  // ours and TensorFlow's
  Count stock_ops;  // TensorFlow's own, on device memory
};
extern "C" Counts emulator_counts;

void Demand(bool condition, const char* rule);

// threads.cc

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& begin_block,
             const std::function<void()>& kernel);
// Whether any thread of the block voted yes.
bool SyncBlock(bool vote);
// Waits for the warp, and gives the value that each lane passed.
const uint64_t* SyncWarp(uint64_t value);
// Waits for the warp, and then runs this once, with the pointer that each lane passed.
using WarpInstruction = void (*)(void* const* lanes);
void RunTogether(WarpInstruction instruction, void* own);
// The nth accesses of a warp's lanes, since they last met, count as one instruction.
void NoteSharedAccess(uint32_t at, uint32_t bytes);

// Of 16 bytes.
struct AsyncCopy {
  void* to;
  const void* from;
  int64_t group;
};

struct AsyncCopies {
  std::deque<AsyncCopy> waiting;
  int64_t committed = 0;
};

AsyncCopies& OwnCopies();

// runtime.cc

// Runs `work` as the device: alone, and with access to device memory. False if it is told to fail.
bool OnDevice(const std::function<void()>& work);
// Copies between the memories of two devices, either of which may be the host.
void Copy(void* to, int to_device, const void* from, int from_device, size_t bytes);

// sanitized_memory.cc or protected_memory.cc

constexpr int kHost = -1, kMostDevices = 4;

// Null if there is no room.
void* Allocate(int device, size_t bytes);
void Free(void* block, size_t bytes);
// The device whose memory holds all these bytes, or else kHost.
int DeviceOf(const void* pointer, size_t bytes);

// A device's memory can be touched only while one of these lives.
class Access {
 public:
  explicit Access(int device);
  Access(const Access&) = delete;
  ~Access();

 private:
  [[maybe_unused]] const int device_;
};

}  // namespace emulator
