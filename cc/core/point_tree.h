// The index of a neighbour search: points in Z-order, under a binary tree of exact bounding boxes.
#pragma once

#include <cmath>
#include <cstring>

#include "cc/core/anywhere.h"
#include "cc/core/search.h"

namespace tfsc {

inline constexpr int kLeafBits = 4, kLeafPoints = 1 << kLeafBits;

template <class T>
struct alignas(16) TreePoint {
  T at[3];
  int32_t index;
};

template <class T>
struct TreeNode {
  T low[3], high[3];
  int32_t least_index;  // settles ties without a visit to each of many coincident points

  TFSC_ANYWHERE bool IsOneSpot() const { return SameSpot(low, high); }
  static TFSC_ANYWHERE bool SameSpot(const T* a, const T* b) {
    return a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
  }
};

// Node 1 is the root, and node n has the children 2n and 2n + 1. Each batch item's points keep
// their range of places, and a search looks only within its item's range.
template <class T>
struct PointTree {
  const TreePoint<T>* points;
  const TreeNode<T>* nodes;
  int64_t leaves;  // a power of two, and so the first leaf's number
};

// A depth-first walk, in which the caller decides at each node whether to descend.
template <class T>
class TreeWalk {
 public:
  TFSC_ANYWHERE TreeWalk(const PointTree<T>& tree, int64_t begin, int64_t end)
      : tree_(tree), begin_(begin), end_(end) {
    if (begin == end) return;
    Place top{uint32_t(tree.leaves + (begin >> kLeafBits)), 0};
    for (uint32_t other = tree.leaves + ((end - 1) >> kLeafBits); other != top.node; other >>= 1) {
      top = {top.node >> 1, top.height + 1};
    }
    stack_[size_++] = top;
  }

  TFSC_ANYWHERE bool Next() {
    while (size_ > 0) {
      here_ = stack_[--size_];
      const int64_t start = ((int64_t{here_.node} << here_.height) - tree_.leaves) << kLeafBits;
      const int64_t stop = start + (int64_t{kLeafPoints} << here_.height);
      first_ = start > begin_ ? start : begin_;
      last_ = stop < end_ ? stop : end_;
      if (first_ < last_) return true;
    }
    return false;
  }

  TFSC_ANYWHERE void Descend(bool second_first = false) {
    stack_[size_++] = {2 * here_.node + !second_first, here_.height - 1};
    stack_[size_++] = {2 * here_.node + second_first, here_.height - 1};
  }

  TFSC_ANYWHERE const TreeNode<T>& node() const { return tree_.nodes[here_.node]; }
  TFSC_ANYWHERE const TreeNode<T>& child(int which) const {
    return tree_.nodes[2 * here_.node + which];
  }
  TFSC_ANYWHERE bool is_leaf() const { return here_.height == 0; }
  // The node's points.
  TFSC_ANYWHERE const TreePoint<T>* begin() const { return tree_.points + first_; }
  TFSC_ANYWHERE const TreePoint<T>* end() const { return tree_.points + last_; }

 private:
  struct Place {
    uint32_t node;
    int height;
  };

  const PointTree<T> tree_;
  const int64_t begin_, end_;
  Place stack_[32], here_{};
  int size_ = 0;
  int64_t first_ = 0, last_ = 0;
};

namespace zorder {

// Up to this many points may share a cell. A fuller cell is sorted again, within its own bounds.
// That is why far outliers and very uneven density cost one more sort, and no search time.
inline constexpr int64_t kCrowd = 64;
inline constexpr int kMostRounds = 32;

// An integer that sorts as the number does, and back.
TFSC_ANYWHERE inline SharedWord Sortable(double value) {
  SharedWord bits;
  memcpy(&bits, &value, sizeof bits);
  return bits >> 63 ? ~bits : bits | SharedWord{1} << 63;
}

TFSC_ANYWHERE inline double FromSortable(SharedWord bits) {
  bits = bits >> 63 ? bits ^ SharedWord{1} << 63 : ~bits;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Moves bit j, of at most 16, to bit 3j.
TFSC_ANYWHERE inline uint64_t Spread(uint64_t x) {
  x = (x | x << 16) & 0xff0000ff;
  x = (x | x << 8) & 0xf00f00f00f;
  x = (x | x << 4) & 0xc30c30c30c3;
  return (x | x << 2) & 0x249249249249;
}

// `box` has the least of each axis, and then the inverted greatest. Halves cannot overflow.
template <class T>
TFSC_ANYWHERE uint64_t CodeInCube(const T* position, const SharedWord* box, int bits) {
  double offsets[3], side = 0;
  for (int d = 0; d < 3; ++d) {
    const double low = FromSortable(box[d]) / 2, extent = FromSortable(~box[3 + d]) / 2 - low;
    offsets[d] = double{position[d]} / 2 - low;
    side = extent > side ? extent : side;
  }
  if (side < 1e-300) return 0;
  const double scale = ((1 << bits) - 1) / side;
  uint64_t code = 0;
  for (int d = 0; d < 3; ++d) code = code << 1 | Spread(static_cast<int32_t>(offsets[d] * scale));
  return code;
}

// One round. `starts` has, for each place, the first place of its run. Long runs are sorted.
template <class Device, class T>
Sorted<uint64_t> SortRuns(Device& device, const T* positions, const Array<int32_t>& order,
                          const int32_t* starts, int64_t last_start) {
  const int64_t count = order.size();
  const int start_bits = BitLength(last_start);
  const int bits = count > 1 << 18 && start_bits <= 22 ? 14 : 11;
  const Array<SharedWord> box_words(device, 6 * (last_start / kCrowd + 1));
  const Array<uint64_t> keys(device, count);
  SharedWord* const boxes = box_words.data();
  const int32_t* const rows = order.data();
  ForEach(device, box_words.size(), [=] TFSC_ON_DEVICE(int64_t i) { boxes[i] = ~SharedWord{0}; });
  ForEach(device, count, [=] TFSC_ON_DEVICE(int64_t i) {
    const int64_t start = starts[i];
    if (start + kCrowd >= count || starts[start + kCrowd] != start) return;
    for (int d = 0; d < 3; ++d) {
      const SharedWord word = Sortable(positions[3 * int64_t{rows[i]} + d]);
      LowerTo(boxes + start / kCrowd * 6 + d, word);
      LowerTo(boxes + start / kCrowd * 6 + 3 + d, ~word);
    }
  });
  ForEach(device, count, [=, to = keys.data()] TFSC_ON_DEVICE(int64_t i) {
    const int64_t start = starts[i];
    to[i] = uint64_t(start) << 3 * bits;
    if (start + kCrowd >= count || starts[start + kCrowd] != start) return;
    to[i] |= CodeInCube(positions + 3 * int64_t{rows[i]}, boxes + start / kCrowd * 6, bits);
  });
  return SortPairs(device, keys, order, start_bits + 3 * bits);
}

}  // namespace zorder

// Sorts each batch item's finite positions. Coincident ones stay in the order of their indices.
template <class Device, class T>
Array<TreePoint<T>> InZOrder(Device& device, const T* positions,
                             const std::vector<int64_t>& host_splits, const int64_t* splits) {
  using namespace zorder;
  const int64_t count = host_splits.back(), items = host_splits.size() - 1;
  if (count == 0) return {};
  Array<int32_t> order(device, count);
  const Array<int32_t> run_starts(device, count);
  int32_t* const starts = run_starts.data();
  ForEach(device, count, [=, rows = order.data()] TFSC_ON_DEVICE(int64_t i) {
    rows[i] = i;
    starts[i] = splits[RangeOf(splits, items, i)];
  });
  for (int round = 0; round < kMostRounds && count > kCrowd; ++round) {
    const Sorted<uint64_t> sorted =
        SortRuns(device, positions, order, starts, round ? count : host_splits[items - 1]);
    order = sorted.values;
    const uint64_t* const keys = sorted.keys.data();
    const int32_t* const rows = order.data();
    const int64_t crowded = FindFirst(device, count - kCrowd, [=] TFSC_ON_DEVICE(int64_t i) {
      return keys[i] == keys[i + kCrowd] &&
             !TreeNode<T>::SameSpot(positions + 3 * int64_t{rows[i]},
                                    positions + 3 * int64_t{rows[i + 1]});
    });
    if (crowded < 0) break;
    ForEach(device, count, [=] TFSC_ON_DEVICE(int64_t i) {
      starts[i] = i > 0 && keys[i - 1] == keys[i] ? CountBelow(keys, i, keys[i]) : i;
    });
  }
  const Array<TreePoint<T>> points(device, count);
  ForEach(device, count, [=, rows = order.data(), to = points.data()] TFSC_ON_DEVICE(int64_t i) {
    const T* const from = positions + 3 * int64_t{rows[i]};
    to[i] = {{from[0], from[1], from[2]}, rows[i]};
  });
  return points;
}

template <class T>
TFSC_ANYWHERE void Include(TreeNode<T>& node, const T* low, const T* high, int32_t index) {
  for (int d = 0; d < 3; ++d) {
    node.low[d] = low[d] < node.low[d] ? low[d] : node.low[d];
    node.high[d] = high[d] > node.high[d] ? high[d] : node.high[d];
  }
  node.least_index = index < node.least_index ? index : node.least_index;
}

// The nodes over sorted points. There are twice as many as leaves. With `reaches`, which is
// [N, 3] by index, each point stands for all that lies so far to either side of it.
template <class Device, class T>
Array<TreeNode<T>> BoundingBoxes(Device& device, const Array<TreePoint<T>>& sorted,
                                 const T* reaches = nullptr) {
  const int64_t count = sorted.size();
  const int64_t leaves = int64_t{1} << BitLength(count ? (count - 1) >> kLeafBits : 0);
  const Array<TreeNode<T>> boxes(device, 2 * leaves);
  TreeNode<T>* const nodes = boxes.data();
  ForEach(device, leaves, [=, points = sorted.data()] TFSC_ON_DEVICE(int64_t leaf) {
    const T far = INFINITY;
    TreeNode<T> node{{far, far, far}, {-far, -far, -far}, INT32_MAX};
    for (int64_t i = leaf << kLeafBits; i < (leaf + 1) << kLeafBits && i < count; ++i) {
      T low[3], high[3];
      for (int d = 0; d < 3; ++d) {
        const T reach = reaches ? reaches[3 * int64_t{points[i].index} + d] : 0;
        low[d] = points[i].at[d] - reach;
        high[d] = points[i].at[d] + reach;
      }
      Include(node, low, high, points[i].index);
    }
    nodes[leaves + leaf] = node;
  });
  for (int64_t level = leaves / 2; level > 0; level /= 2) {
    ForEach(device, level, [=] TFSC_ON_DEVICE(int64_t i) {
      TreeNode<T> node = nodes[2 * (level + i)];
      const TreeNode<T>& other = nodes[2 * (level + i) + 1];
      Include(node, other.low, other.high, other.least_index);
      nodes[level + i] = node;
    });
  }
  return boxes;
}

}  // namespace tfsc
