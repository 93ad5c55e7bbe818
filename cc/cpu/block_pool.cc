#include "cc/cpu/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "cc/cpu/memory.h"

namespace tfsc::cpu {
namespace {

// Only the pages that are used count as memory. Free blocks in different regions cannot merge, so
// regions are large.
constexpr size_t kRegionBytes = 1 << 30, kHugePage = 2 << 20;

void* MapPages(size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

}  // namespace

BlockPool::~BlockPool() { UnmapFreeRegions(); }

void* BlockPool::Take(size_t bytes) {
  if (bytes > SIZE_MAX / 4) throw std::bad_alloc();
  bytes = RoundUp(std::max<size_t>(bytes, 1), 4096);
  std::lock_guard lock(mutex_);
  // The tightest fit, which leaves a region's untouched end for last.
  auto best = extents_.end();
  for (auto each = extents_.begin(); each != extents_.end(); ++each) {
    if (!each->second.is_free || each->second.bytes < bytes) continue;
    if (best == extents_.end() || each->second.bytes < best->second.bytes) best = each;
  }
  if (best == extents_.end()) best = AddRegion(bytes);
  auto& [start, extent] = *best;
  if (extent.bytes > bytes) {
    extents_.emplace(start + bytes, Extent{extent.bytes - bytes, extent.region, true});
  }
  extent = {bytes, extent.region, false};
  return start;
}

void BlockPool::Give(void* block) {
  std::lock_guard lock(mutex_);
  const auto extent = extents_.find(static_cast<char*>(block));
  // Whole huge pages only, or the system would split them.
  const size_t skip = -reinterpret_cast<uintptr_t>(block) % kHugePage, bytes = extent->second.bytes;
  if (bytes >= skip + kHugePage) {
    madvise(extent->first + skip, (bytes - skip) / kHugePage * kHugePage, MADV_FREE);
  }
  extent->second.is_free = true;
  MergeWithNext(extent);
  if (extent != extents_.begin()) MergeWithNext(std::prev(extent));
}

BlockPool::Extents::iterator BlockPool::AddRegion(size_t least_bytes) {
  UnmapFreeRegions();  // they are too small
  size_t bytes = std::max(least_bytes, kRegionBytes);
  void* mapped = MapPages(bytes);
  if (mapped == MAP_FAILED) mapped = MapPages(bytes = least_bytes);  // addresses may be rationed
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  AdviseHugePages(mapped, bytes);
  char* const start = static_cast<char*>(mapped);
  return extents_.emplace(start, Extent{bytes, start, true}).first;
}

void BlockPool::UnmapFreeRegions() {
  for (auto next = extents_.begin(); next != extents_.end();) {
    const auto& [start, extent] = *next++;
    const bool is_last = next == extents_.end() || next->second.region != extent.region;
    if (!extent.is_free || start != extent.region || !is_last) continue;
    munmap(start, extent.bytes);
    extents_.erase(std::prev(next));
  }
}

void BlockPool::MergeWithNext(Extents::iterator extent) {
  const auto next = std::next(extent);
  if (next == extents_.end() || next->second.region != extent->second.region) return;
  if (!extent->second.is_free || !next->second.is_free) return;
  extent->second.bytes += next->second.bytes;
  extents_.erase(next);
}

}  // namespace tfsc::cpu
