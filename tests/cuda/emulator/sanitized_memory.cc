// One device's memory, in blocks whose ends AddressSanitizer guards. The runtime's lock covers it.
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <map>

#include "emulator.h"

namespace emulator {
namespace {

std::map<const char*, size_t> blocks;

}  // namespace

void* Allocate(int, size_t bytes) {
  void* block;
  if (posix_memalign(&block, 256, bytes) != 0) return nullptr;
  ASAN_POISON_MEMORY_REGION(block, bytes);
  blocks[static_cast<char*>(block)] = bytes;
  return block;
}

void Free(void* block, size_t) {
  blocks.erase(static_cast<char*>(block));
  std::free(block);
}

int DeviceOf(const void* pointer, size_t bytes) {
  const char* const start = static_cast<const char*>(pointer);
  auto block = blocks.upper_bound(start);
  return block-- != blocks.begin() && start + bytes <= block->first + block->second ? 0 : kHost;
}

Access::Access(int device) : device_(device) {
  for (const auto& [start, bytes] : blocks) ASAN_UNPOISON_MEMORY_REGION(start, bytes);
}

Access::~Access() {
  for (const auto& [start, bytes] : blocks) ASAN_POISON_MEMORY_REGION(start, bytes);
}

}  // namespace emulator
