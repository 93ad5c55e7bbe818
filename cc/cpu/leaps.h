// Searching a large window by leaps. A query's window and the sorted keys take turns to catch up
// with each other, so the time follows the voxels in and beside the window, and not its volume.
#pragma once

#include <algorithm>
#include <vector>

#include "cc/core/lattice.h"

namespace tfsc::cpu {

// std::lower_bound, for a value that is likely to lie near `first`.
template <class Key>
const Key* LeapTo(const Key* first, const Key* last, Key value) {
  int64_t leap = 1;
  for (; leap <= last - first && first[leap - 1] < value; leap *= 2) first += leap;
  return std::lower_bound(first, first + std::min<int64_t>(leap - 1, last - first), value);
}

template <class Key>
class LeapingWindow {
 public:
  // Only offsets that ascend have keys that do.
  static bool CanSearch(const Offsets& offsets, const std::vector<Run>& runs, int rank) {
    return std::all_of(runs.begin() + 1, runs.end(), [&](const Run& run) {
      const int64_t* const first = &offsets[run.first_element * rank];
      return std::lexicographical_compare(first - rank, first, first, first + rank);
    });
  }

  LeapingWindow(const KeyPacker<Key>& packer, const Offsets& offsets, const std::vector<Run>& runs,
                int rank)
      : corner_(packer.Step(offsets.data())) {
    for (const Run& run : runs) {
      const Key start = packer.Step(&offsets[run.first_element * rank]) - corner_;
      if (!lasts_.empty() && lasts_.back() + 1 == start) {
        lasts_.back() += run.length;
        continue;
      }
      starts_.push_back(start);
      lasts_.push_back(start + (run.length - 1));
      elements_.push_back(run.first_element);
    }
  }

  // Calls found(element, position among the keys, slot among the queries), query by query. The
  // queries ascend, and `*end` is above them all. Gives the number of steps that it took.
  template <class Found>
  int64_t Search(const Key* keys, const Key* end, const Key* queries, int32_t count,
                 const Found& found) const {
    const Key *const lasts = lasts_.data(), *first = keys;
    const int64_t spans = lasts_.size();
    int64_t steps = count;
    for (int32_t slot = 0; slot < count; ++slot) {
      const Key corner = queries[slot] + corner_;
      first = LeapTo(first, end, corner);
      int64_t span = 0;
      for (const Key* key = first; *key - corner <= lasts[spans - 1]; ++steps) {
        const Key gap = *key - corner;
        span = LeapTo(lasts + span, lasts + spans, gap) - lasts;
        if (gap < starts_[span]) {
          key = LeapTo(key + 1, end, corner + starts_[span]);
        } else {
          found(elements_[span] + static_cast<int32_t>(gap - starts_[span]), key++ - keys, slot);
        }
      }
    }
    return steps;
  }

 private:
  Key corner_;  // the step to the first offset
  // Spans of consecutive keys, counted from the corner, and the first element of each.
  std::vector<Key> starts_, lasts_;
  std::vector<int32_t> elements_;
};

}  // namespace tfsc::cpu
