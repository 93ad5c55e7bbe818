// The coordinate manager: immutable root voxels, and a memo of all that follows from them.
#pragma once

#include <memory>
#include <vector>

#include "cc/core/backend.h"
#include "cc/core/map.h"
#include "cc/core/memo.h"

namespace tfsc {

void CheckStride(const Stride& stride, size_t rank);

// Safe to share between threads. Every method checks its arguments, except that the back end and
// other managers must be in this one's place.
class Manager : public Placed<Manager>, public std::enable_shared_from_this<Manager> {
 public:
  struct Created {
    std::shared_ptr<Manager> manager;
    Array<int32_t> rows;  // the root row of each row given
  };

  // A batch size of -1 means the largest batch index plus one.
  static Created Create(Backend& backend, const Array<int32_t>& coordinates, const Stride& stride,
                        int64_t batch_size, bool merge_duplicates);

  // The first manager whose voxels at `stride` contain all the others', or else a new one.
  static std::shared_ptr<Manager> Union(Backend& backend, const std::vector<Manager*>& managers,
                                        const Stride& stride);

  Manager(const Place& place, std::shared_ptr<const CoordinateSet> root, int64_t batch_size);
  std::shared_ptr<Manager> CopyTo(Backend& backend) const;

  const CoordinateSet& root() const { return *root_; }
  int64_t batch_size() const { return batch_size_; }
  Memo& memo() { return memo_; }

  std::shared_ptr<const CoordinateSet> Set(Backend& backend, const Stride& stride);

  // The row at `out_stride` whose cell holds each row at `in_stride`.
  Array<int32_t> ParentRows(Backend& backend, const Stride& in_stride, const Stride& out_stride);

  // From this manager's set at `in_stride` to that of `target`, which may be this manager.
  std::shared_ptr<Map> KernelMap(Backend& backend, const Stride& in_stride, Manager& target,
                                 const Stride& out_stride, const Offsets& offsets);

  // The kernel map that only reorders rows. The two sets must hold the same voxels.
  std::shared_ptr<Map> Alignment(Backend& backend, const Stride& stride, Manager& target);

  // Each voxel reads the row of its batch item.
  std::shared_ptr<Map> BatchMap(Backend& backend, const Stride& stride);

  // A manager rooted at each multiple of `out_stride` among c + offset * (the finer stride).
  // A `shape` that is not empty keeps the cells from 0 up to it.
  std::shared_ptr<Manager> Expand(Backend& backend, const Stride& in_stride,
                                  const Stride& out_stride, const Offsets& offsets,
                                  const std::vector<int64_t>& shape);

 private:
  std::shared_ptr<const CoordinateSet> root_;
  int64_t batch_size_;
  Memo memo_;
};

// The first word of every memo key.
enum class Cached {
  kSet,
  kKernelMap,
  kBatchMap,
  kExpansion,
  kUnion,
  kPointMap,
  kCornerWeights,
  kOrder,
  kItemSplits,
  kPatches,
  kWindows
};

}  // namespace tfsc
