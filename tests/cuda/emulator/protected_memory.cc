// Several devices' memory, closed by page protection. That also stops TensorFlow, which no
// sanitizer watches: touching device memory from the host, or from another device, is a
// segmentation fault.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "emulator.h"

namespace emulator {
namespace {

// Addresses are never used twice, so this bounds all that a device allocates in its life.
constexpr size_t kArenaBytes = size_t{64} << 30;

struct Arena {
  Arena() {
    Demand(start != MAP_FAILED, "There is no address space for a device's memory.");
    madvise(start, kArenaBytes, MADV_HUGEPAGE);  // fewer pages to open and close
  }

  void Protect() const {
    Demand(mprotect(start, used, users > 0 ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
           "A device's memory cannot be opened or closed.");
  }

  char* const start = static_cast<char*>(
      mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::mutex mutex;
  size_t used = 0;
  int users = 0;
};

std::array<Arena, kMostDevices> arenas;

size_t InWholePages(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

}  // namespace

void* Allocate(int device, size_t bytes) {
  Arena& arena = arenas[device];
  std::lock_guard lock(arena.mutex);
  if (bytes > kArenaBytes - arena.used) return nullptr;
  char* const block = arena.start + arena.used;
  arena.used += InWholePages(bytes);
  arena.Protect();
  return block;
}

void Free(void* block, size_t bytes) { madvise(block, InWholePages(bytes), MADV_DONTNEED); }

int DeviceOf(const void* pointer, size_t) {
  for (int device = 0; device < kMostDevices; ++device) {
    if (uintptr_t(pointer) - uintptr_t(arenas[device].start) < kArenaBytes) return device;
  }
  return kHost;
}

Access::Access(int device) : device_(device) {
  if (device == kHost) return;
  std::lock_guard lock(arenas[device].mutex);
  if (arenas[device].users++ == 0) arenas[device].Protect();
}

Access::~Access() {
  if (device_ == kHost) return;
  std::lock_guard lock(arenas[device_].mutex);
  if (--arenas[device_].users == 0) arenas[device_].Protect();
}

}  // namespace emulator
