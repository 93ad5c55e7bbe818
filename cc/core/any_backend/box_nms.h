// Non-maximum suppression. Boxes are known by their rank: cloud by cloud, and best first.
//
// They are settled in rounds of Device::kBoxesInRound. First each box of a round looks, in a tree,
// for better boxes that cover it. One thread then goes through the round in order.
#pragma once

#include <algorithm>

#include "cc/core/any_backend.h"
#include "cc/core/box_geometry.h"
#include "cc/core/faults.h"
#include "cc/core/point_tree.h"

namespace tfsc {
namespace nms {

// The row of each rank.
template <class T, class Device>
Array<int32_t> Ranked(Device& device, const Suppression& job, const int64_t* splits) {
  constexpr int kUnusedBits = sizeof(T) == 4 ? 29 : 0;
  const int64_t count = job.boxes.size(), clouds = job.splits.size() - 1;
  const T* const scores = static_cast<const T*>(job.scores);
  const Array<uint64_t> keys(device, count);
  Array<int32_t> rows(device, count);
  const int64_t fault = FindFirst(
      device, count, [=, keys = keys.data(), rows = rows.data()] TFSC_ON_DEVICE(int64_t row) {
        const double score = scores[row];
        keys[row] = ~zorder::Sortable(score == 0 ? 0 : score) >> kUnusedBits;  // -0 ties with 0
        rows[row] = row;
        return score != score;
      });
  if (fault >= 0) FailOnScore(fault);
  rows = SortPairs(device, keys, rows, 64 - kUnusedBits).values;
  if (clouds == 1) return rows;
  ForEach(device, count, [=, keys = keys.data(), rows = rows.data()] TFSC_ON_DEVICE(int64_t i) {
    keys[i] = RangeOf(splits, clouds, rows[i]);
  });
  return SortPairs(device, keys, rows, BitLength(clouds - 1)).values;
}

enum class Fate : uint8_t { kOpen, kKept, kDropped };

template <class T, int kRound>
struct Rounds {
  static constexpr int kWords = kRound / 64;

  // Drops the box if a kept one covers it. Otherwise notes which of its own round do.
  TFSC_ANYWHERE Fate Look(int64_t first, int64_t rank) const {
    const int64_t cloud = RangeOf(splits, clouds, rank);
    if (counts[1 + cloud] >= most_kept) return Fate::kDropped;
    const int32_t row = rows[rank];
    const Cuboid box = cuboids[row];
    uint64_t* const own = covers + (rank - first) * kWords;
    for (int word = 0; word < kWords; ++word) own[word] = 0;
    for (TreeWalk<double> walk(tree, splits[cloud], splits[cloud + 1]); walk.Next();) {
      if (walk.node().least_index >= rank || !Touches(walk.node(), box)) continue;
      if (!walk.is_leaf()) {
        // The better boxes first, as they are the likelier to end the search.
        walk.Descend(walk.child(1).least_index < walk.child(0).least_index);
        continue;
      }
      for (const TreePoint<double>& point : walk) {
        const int64_t other = point.index;
        if (other >= rank || (other < first && fates[other] != Fate::kKept)) continue;
        if (classes && classes[rows[other]] != classes[row]) continue;
        if (!(T(boxes::Iou(cuboids[rows[other]], box, false)) > threshold)) continue;
        if (other < first) return Fate::kDropped;
        own[(other - first) / 64] |= uint64_t{1} << (other - first) % 64;
      }
    }
    return Fate::kOpen;
  }

  TFSC_ANYWHERE void Settle(int64_t first, int64_t end) const {
    uint64_t kept_here[kWords] = {};
    for (int64_t rank = first; rank < end; ++rank) {
      if (fates[rank] != Fate::kOpen) continue;
      const int64_t place = rank - first;
      uint64_t covered = 0;
      for (int word = 0; word < kWords; ++word) {
        covered |= covers[place * kWords + word] & kept_here[word];
      }
      int64_t& of_cloud = counts[1 + RangeOf(splits, clouds, rank)];
      if (covered || of_cloud >= most_kept) continue;
      fates[rank] = Fate::kKept;
      kept_here[place / 64] |= uint64_t{1} << place % 64;
      kept[counts[0]++] = rows[rank];
      ++of_cloud;
    }
  }

  static TFSC_ANYWHERE bool Touches(const TreeNode<double>& node, const Cuboid& box) {
    bool touches = true;
    for (int d = 0; d < 2; ++d) {
      touches &= (box.centre[d] - box.reach[d] <= node.high[d]) &
                 (box.centre[d] + box.reach[d] >= node.low[d]);
    }
    return touches;
  }

  PointTree<double> tree;
  const Cuboid* cuboids;
  const int32_t *rows, *classes;
  const int64_t* splits;
  int64_t clouds, most_kept;
  T threshold;
  Fate* fates;
  uint64_t* covers;  // [kRound, kWords]
  int64_t* counts;   // how many are kept in all, and then of each cloud
  int32_t* kept;
};

template <class T, class Device>
Array<int32_t> Kept(Device& device, const Suppression& job) {
  constexpr int kRound = Device::kBoxesInRound;
  const int64_t count = job.boxes.size(), clouds = job.splits.size() - 1;
  if (count == 0) return {};
  const Array<int64_t> splits = device.Upload(job.splits);
  const Array<int32_t> rows = Ranked<T>(device, job, splits.data());

  const Array<double> centres(device, 3 * count), reaches(device, 3 * count);
  ForEach(device, count,
          [cuboids = job.boxes.data(), rows = rows.data(), centres = centres.data(),
           reaches = reaches.data()] TFSC_ON_DEVICE(int64_t rank) {
            for (int d = 0; d < 3; ++d) {
              centres[3 * rank + d] = d < 2 ? cuboids[rows[rank]].centre[d] : 0;
              reaches[3 * rank + d] = d < 2 ? cuboids[rows[rank]].reach[d] : 0;
            }
          });
  const auto points = InZOrder(device, centres.data(), job.splits, splits.data());
  const auto nodes = BoundingBoxes(device, points, reaches.data());

  const Array<Fate> fates(device, count);
  const Array<uint64_t> covers(device, kRound * Rounds<T, kRound>::kWords);
  const Array<int64_t> counts = device.Upload(std::vector<int64_t>(1 + clouds));
  const Array<int32_t> kept(device, count);
  const Rounds<T, kRound> rounds{{points.data(), nodes.data(), nodes.size() / 2},
                                 job.boxes.data(),
                                 rows.data(),
                                 job.classes.data(),
                                 splits.data(),
                                 clouds,
                                 job.most_kept,
                                 T(job.threshold),
                                 fates.data(),
                                 covers.data(),
                                 counts.data(),
                                 kept.data()};
  for (int64_t first = 0; first < count; first += kRound) {
    const int64_t end = std::min(first + kRound, count);
    ForEach(device, end - first, [=] TFSC_ON_DEVICE(int64_t i) {
      rounds.fates[first + i] = rounds.Look(first, first + i);
    });
    ForEach(device, 1, [=] TFSC_ON_DEVICE(int64_t) { rounds.Settle(first, end); });
  }
  return {kept.block(), device.Download(counts.data(), 1)[0]};
}

}  // namespace nms

template <class Device>
Array<int32_t> AnyBackend<Device>::SuppressBoxes(const Suppression& job) {
  return job.type == FloatType::kFloat64 ? nms::Kept<double>(self(), job)
                                         : nms::Kept<float>(self(), job);
}

}  // namespace tfsc
