// What nodes keep for each other. A runtime passes only tensors, and never says when one dies or a
// run ends. So all that is kept is a cache: a node that misses makes it again from its inputs.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "cc/operations.h"

namespace tfsc::ort {

struct HeldMap {
  std::shared_ptr<Map> map;
  bool reverse = false;
};

// The maps that one node has made. Each has as many readers as the others, so it is freed at its
// last reader once that number is known. It is thread-safe.
class KeptMaps {
 public:
  KeptMaps() = default;
  KeptMaps(const KeptMaps&) = delete;
  ~KeptMaps();

  // Gives a token, by which the readers find the map that Fill will bring. `place` is the tensor
  // that will hold the token.
  int64_t Open(const void* place);
  static void Fill(int64_t token, const HeldMap& held);
  // Counts one reader. There is no map if it is not, or is no longer, kept.
  static HeldMap Read(int64_t token);

 private:
  std::deque<int64_t> tokens_;
  int64_t readers_ = 0;  // the most that a map has had
};

// The sorted sets of voxels that one node has made in its last run. Any node finds them by their
// coordinates. It is thread-safe.
class KeptSets {
 public:
  void Clear();
  void Keep(const std::shared_ptr<Manager>& manager);
  // A manager of its own, so that the maps that are made from it are not kept with the set.
  // With `any_stride`, its root may have another stride that the voxels fit.
  std::shared_ptr<Manager> ManagerOf(Backend& backend, const operations::Input& voxels,
                                     const operations::Stride& stride, bool any_stride = false);

 private:
  std::vector<std::shared_ptr<Manager>> managers_;
};

struct Kept {
  KeptMaps maps;
  KeptSets sets;
};

}  // namespace tfsc::ort
