// Kernel maps, by merging one set's sorted keys with the other's, shifted. There is no hash table.
#include <atomic>
#include <cstring>
#include <optional>

#include "cc/core/faults.h"
#include "cc/core/lattice.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/leaps.h"
#include "cc/cpu/tiles.h"

namespace tfsc::cpu {
namespace {

constexpr int kLookAhead = 4;

struct Hit {
  int32_t position;  // among the sorted inputs
  int32_t slot;
};

// Hits are too irregular to predict. So in the two passes below every candidate is written, and
// is kept by moving past it.

// Finds the queries that have a key within `length` of them, and the first such key.
template <class Key>
Hit* FindNear(const Array<Key>& sorted, const Key* queries, int32_t count, Key step, int length,
              Hit* near) {
  const Key* const keys = sorted.data();
  struct Cursor {
    int64_t position;
    Hit* next;
  };
  const auto start = [&](int32_t slot) {
    return Cursor{std::lower_bound(keys, keys + sorted.size(), queries[slot] + step) - keys,
                  near + slot};
  };
  const auto advance = [=](Cursor& cursor, int32_t slot) {
    const Key query = queries[slot] + step;
    int behind;
    do {
      const Key* ahead = keys + cursor.position;
      behind = 0;
      for (int i = 0; i < kLookAhead; ++i) behind += ahead[i] < query;
      cursor.position += behind;
    } while (behind == kLookAhead);
    *cursor.next = {static_cast<int32_t>(cursor.position), slot};
    cursor.next += keys[cursor.position] - query < static_cast<Key>(length);
  };
  // Each step waits for the one before, so two halves are merged at once.
  const int32_t half = count / 2;
  Cursor low = start(0), high = start(half);
  for (int32_t slot = 0; slot < half; ++slot) {
    advance(low, slot);
    advance(high, half + slot);
  }
  if (count % 2) advance(high, count - 1);
  const int64_t upper = high.next - (near + half);
  std::memmove(low.next, near + half, upper * sizeof(Hit));
  return low.next + upper;
}

// Keeps the near queries that `step` takes onto a key, and moves those on to their next key.
template <class Key>
Hit* TakeExact(const Key* keys, const Key* queries, Key step, Hit* near, Hit* end, Hit* hits) {
  for (; near != end; ++near) {
    const Hit candidate = *near;
    const bool found = keys[candidate.position] == queries[candidate.slot] + step;
    *hits = candidate;
    hits += found;
    near->position += found;
  }
  return hits;
}

// A tile's pairs, while its inputs are still places among the sorted keys.
struct TileHits {
  std::vector<Hit> hits;
  std::vector<Tile::Segment> segments;

  void EndSegment(int32_t element) {
    const int32_t end = hits.size();
    if (end > (segments.empty() ? 0 : segments.back().end)) segments.push_back({element, end});
  }

  std::pair<const Hit*, const Hit*> Of(int32_t element) const {
    const auto found = std::partition_point(
        segments.begin(), segments.end(), [=](auto segment) { return segment.element < element; });
    if (found == segments.end() || found->element != element) return {};
    return {hits.data() + (found == segments.begin() ? 0 : found[-1].end),
            hits.data() + found->end};
  }
};

template <class Key>
class Matcher {
 public:
  Matcher(CpuBackend& backend, const CoordinateSet& in, const CoordinateSet& out,
          const Offsets& offsets, const Lattice& lattice, TiledPlan& plan)
      : backend_(backend),
        in_(in),
        offsets_(offsets),
        plan_(plan),
        volume_(offsets.size() / in.rank()),
        packer_(lattice.box),
        keys_(PackKeys(in, lattice.in_factor)),
        queries_(&in == &out ? keys_ : PackKeys(out, lattice.out_factor)),
        symmetric_(&in == &out && Mirror(offsets, in.rank()) == offsets),
        run_hits_(backend, 2 * plan.tile_rows),
        element_places_(backend, volume_),
        tile_hits_(backend.threads()) {}

  // On one set, the second half of a symmetric kernel has the first half's pairs, exchanged.
  void Fill() {
    const int32_t searched = symmetric_ ? volume_ / 2 : volume_;
    const std::vector<Run> runs = FindRuns(offsets_, searched, in_.rank());
    ChooseSearch(runs);
    if (plan_.outputs * volume_ > kMaxPairs) {  // so that too many pairs are refused unstored
      ForTiles([&](int64_t t, int worker, TileHits& found) { Search(t, runs, worker, found); });
      pairs_ = 0;
    }
    std::vector<TileHits> halves(symmetric_ ? plan_.tiles.size() : 0);
    ForTiles([&](int64_t t, int worker, TileHits& found) {
      Search(t, runs, worker, found);
      if (!symmetric_) return Store(found, plan_.tiles[t]);
      halves[t] = found;
    });
    if (!symmetric_) return;
    ForTiles([&](int64_t t, int, TileHits& found) {
      found = halves[t];
      AddMirrored(t, halves, found);
      Store(found, plan_.tiles[t]);
    });
  }

 private:
  // The keys end with values above every query, at which cursors stop.
  Array<Key> PackKeys(const CoordinateSet& set, const Stride& factor) const {
    const Array<Key> keys(backend_, set.size + kLookAhead);
    backend_.ForRanges(set.size, kLightRows, [&](int64_t begin, int64_t end, int) {
      const KeyPacker<Key> packer = packer_.Scaled(factor);
      for (int64_t i = begin; i < end; ++i) {
        keys[i] = packer.Pack(&set.sorted_cells[i * set.columns()]);
      }
    });
    std::fill_n(&keys[set.size], kLookAhead, ~Key{0});
    return keys;
  }

  Key Step(int32_t element) const { return packer_.Step(&offsets_[element * in_.rank()]); }

  template <class Body>
  void ForTiles(const Body& body) {
    backend_.ForTasks(plan_.tiles.size(), backend_.threads(), [&](int64_t t, int worker) {
      TileHits found = std::move(tile_hits_[worker]);  // for its capacity
      found.hits.clear();
      found.segments.clear();
      body(t, worker, found);
      tile_hits_[worker] = std::move(found);
    });
  }

  // Both searches find the same pairs. A few queries show whether leaps would be faster.
  void ChooseSearch(const std::vector<Run>& runs) {
    constexpr size_t kLeastRuns = 16;
    constexpr int64_t kMostSamples = 32, kMergeStepsPerLeap = 5;
    if (runs.size() < kLeastRuns || !LeapingWindow<Key>::CanSearch(offsets_, runs, in_.rank()))
      return;
    window_.emplace(packer_, offsets_, runs, in_.rank());
    const int64_t samples = std::min(CeilDiv(plan_.outputs, 16), kMostSamples);
    double leaps = 0;
    for (int64_t i = 0; i < samples; ++i) {
      const Key* const query = &queries_[plan_.outputs * (2 * i + 1) / (2 * samples)];
      leaps += window_->Search(keys_.data(), &keys_[in_.size], query, 1, [](auto...) {});
    }
    const double merge_steps = 1.0 * runs.size() * (plan_.outputs + in_.size / kLookAhead);
    if (leaps / samples * plan_.outputs * kMergeStepsPerLeap > merge_steps) window_.reset();
  }

  void Search(int64_t t, const std::vector<Run>& runs, int worker, TileHits& found) {
    const int32_t count = plan_.RowsIn(t);
    const Key* const queries = &queries_[t * plan_.tile_rows];
    window_ ? Leap(queries, count, element_places_[worker], found)
            : Merge(queries, count, runs, run_hits_[worker], found);
    const int64_t pairs = found.hits.size();
    RequirePairCount(pairs_ += symmetric_ ? 2 * pairs + volume_ % 2 * count : pairs);
  }

  // Leaps find the pairs by output, so they are then sorted by element.
  void Leap(const Key* queries, int32_t count, int32_t* places, TileHits& found) const {
    std::vector<std::pair<int32_t, Hit>> unsorted;
    std::fill_n(places, volume_, 0);
    window_->Search(keys_.data(), &keys_[in_.size], queries, count,
                    [&](int32_t element, int32_t position, int32_t slot) {
                      unsorted.push_back({element, {position, slot}});
                      ++places[element];
                    });
    found.segments = SegmentsOf(places, volume_);
    found.hits.resize(unsorted.size());
    for (const auto& [element, hit] : unsorted) found.hits[places[element]++] = hit;
  }

  void Merge(const Key* queries, int32_t count, const std::vector<Run>& runs, Hit* scratch,
             TileHits& found) const {
    Hit *const near = scratch, *const exact = scratch + count;
    for (const Run& run : runs) {
      const Key step = Step(run.first_element);
      Hit* const near_end = FindNear(keys_, queries, count, step, run.length, near);
      for (int r = 0; r < run.length; ++r) {
        Hit* const end = TakeExact(keys_.data(), queries, step + r, near, near_end, exact);
        found.hits.insert(found.hits.end(), exact, end);
        found.EndSegment(run.first_element + r);
      }
    }
  }

  void AddMirrored(int64_t t, const std::vector<TileHits>& halves, TileHits& found) const {
    const int32_t rows = plan_.tile_rows, first = t * rows, count = plan_.RowsIn(t);
    const auto append = [&](int64_t size) {
      found.hits.resize(found.hits.size() + size);
      return found.hits.data() + found.hits.size() - size;
    };
    if (volume_ % 2) {  // the middle offset is its own negative, so it is zero
      Hit* const to = append(count);
      for (int32_t slot = 0; slot < count; ++slot) to[slot] = {first + slot, slot};
      found.EndSegment(volume_ / 2);
    }
    const auto place_of = [&](Key key) {
      return std::lower_bound(keys_.begin(), keys_.begin() + in_.size, key) - keys_.begin();
    };
    for (int32_t element = (volume_ + 1) / 2; element < volume_; ++element) {
      const int64_t low = place_of(keys_[first] + Step(element));
      const int64_t high = place_of(keys_[first + count - 1] + Step(element) + 1);
      for (int64_t source = low / rows; source * rows < high; ++source) {
        auto [begin, end] = halves[source].Of(volume_ - 1 - element);
        begin = std::partition_point(begin, end, [=](Hit hit) { return hit.position < first; });
        end =
            std::partition_point(begin, end, [=](Hit hit) { return hit.position - first < count; });
        std::transform(begin, end, append(end - begin), [=](Hit hit) {
          return Hit{static_cast<int32_t>(source * rows + hit.slot), hit.position - first};
        });
      }
      found.EndSegment(element);
    }
  }

  void Store(const TileHits& found, Tile& tile) const {
    const int64_t count = found.hits.size();
    tile.segments = found.segments;
    tile.input = Array<int32_t>(backend_, count);
    tile.slot = Array<uint16_t>(backend_, count);
    for (int64_t pair = 0; pair < count; ++pair) {
      const int32_t position = found.hits[pair].position;
      tile.input[pair] = in_.sorted_rows.empty() ? position : in_.sorted_rows[position];
      tile.slot[pair] = found.hits[pair].slot;
    }
  }

  CpuBackend& backend_;
  const CoordinateSet& in_;
  const Offsets& offsets_;
  TiledPlan& plan_;
  const int32_t volume_;
  const KeyPacker<Key> packer_;
  const Array<Key> keys_, queries_;
  const bool symmetric_;
  std::optional<LeapingWindow<Key>> window_;  // if the search goes by leaps
  Scratch<Hit> run_hits_;
  Scratch<int32_t> element_places_;
  std::vector<TileHits> tile_hits_;
  std::atomic<int64_t> pairs_{0};
};

}  // namespace

std::shared_ptr<const ConvPlan> CpuBackend::Match(const CoordinateSet& in, const CoordinateSet& out,
                                                  const Offsets& offsets) {
  const auto plan = std::make_shared<TiledPlan>(in.size, out.size, threads());
  plan->row_order = out.sorted_rows;
  if (in.size == 0 || out.size == 0) return plan;

  // A fine voxel lies in few of the coarse windows, but would have to try all of their offsets.
  constexpr int64_t kLeastVolume = 64, kLeastRatio = 4;
  const int64_t volume = offsets.size() / in.rank();
  if (in.stride != out.stride && volume >= kLeastVolume && kLeastRatio * in.size <= out.size) {
    const auto reverse = Match(out, in, Mirror(offsets, in.rank()));
    FillFromReverse(*this, static_cast<const TiledPlan&>(*reverse), volume, *plan);
    return plan;
  }

  const Lattice lattice(in, out, offsets);
  if (lattice.NeedsLongKeys()) {
    Matcher<Key128>(*this, in, out, offsets, lattice, *plan).Fill();
  } else {
    Matcher<uint64_t>(*this, in, out, offsets, lattice, *plan).Fill();
  }
  return plan;
}

}  // namespace tfsc::cpu
