// Reuses large blocks. malloc gives those back to the system, which clears each page before its
// next use: a twelfth of a network's time.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>

namespace tfsc::cpu {

// The system may take back the pages of freed blocks whenever it runs short. Thread-safe.
class BlockPool {
 public:
  static constexpr size_t kLeastBytes = 256 << 10;  // malloc reuses smaller blocks well

  BlockPool() = default;
  BlockPool(const BlockPool&) = delete;
  ~BlockPool();

  // Aligned to 4,096 bytes. Throws std::bad_alloc.
  void* Take(size_t bytes);
  void Give(void* block);

 private:
  struct Extent {
    size_t bytes;
    char* region;  // the start of the mapping that it lies in
    bool is_free;
  };
  using Extents = std::map<char*, Extent>;

  Extents::iterator AddRegion(size_t least_bytes);
  void UnmapFreeRegions();
  void MergeWithNext(Extents::iterator extent);

  std::mutex mutex_;
  Extents extents_;
};

}  // namespace tfsc::cpu
