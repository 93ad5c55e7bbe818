// Conversions between neighbour lists and tiles.
#include "cc/cpu/tiles.h"

#include <numeric>
#include <utility>

#include "cc/cpu/backend.h"

namespace tfsc::cpu {

std::vector<Tile::Segment> SegmentsOf(int32_t* counts, int64_t kernel_volume) {
  std::vector<Tile::Segment> segments;
  for (int32_t element = 0, start = 0; element < kernel_volume; ++element) {
    const int32_t count = std::exchange(counts[element], start);
    if (count > 0) segments.push_back({element, start += count});
  }
  return segments;
}

// Two stable counting sorts: by element, and then by tile.
void FillFromReverse(Allocator& allocator, const TiledPlan& reverse, int64_t kernel_volume,
                     TiledPlan& plan) {
  const auto for_pairs = [&](const auto& body) {
    for (size_t t = 0; t < reverse.tiles.size(); ++t) {
      const Tile& tile = reverse.tiles[t];
      int32_t pair = 0;
      for (const auto& [element, end] : tile.segments) {
        for (; pair < end; ++pair) {
          body(kernel_volume - 1 - element, reverse.OutputRow(t, tile.slot[pair]),
               tile.input[pair]);
        }
      }
    }
  };
  struct Place {
    int32_t tile, slot;
  };
  const Array<Place> places(allocator, plan.outputs);
  for (int32_t t = 0; t < static_cast<int64_t>(plan.tiles.size()); ++t) {
    for (int32_t slot = 0; slot < plan.RowsIn(t); ++slot)
      places[plan.OutputRow(t, slot)] = {t, slot};
  }
  std::vector<int32_t> by_element(kernel_volume), by_tile(plan.tiles.size());
  for_pairs([&](int32_t element, int32_t, int32_t output) {
    ++by_element[element];
    ++by_tile[places[output].tile];
  });
  struct Pair {
    int32_t element, input;
    Place place;
  };
  const Array<Pair> pairs(allocator, std::accumulate(by_tile.begin(), by_tile.end(), int64_t{0}));
  std::exclusive_scan(by_element.begin(), by_element.end(), by_element.begin(), 0);
  for_pairs([&](int32_t element, int32_t input, int32_t output) {
    pairs[by_element[element]++] = {element, input, places[output]};
  });

  for (size_t t = 0; t < plan.tiles.size(); ++t) {
    plan.tiles[t].input = Array<int32_t>(allocator, by_tile[t]);
    plan.tiles[t].slot = Array<uint16_t>(allocator, by_tile[t]);
  }
  for (const auto& [element, input, place] : pairs) {
    Tile& tile = plan.tiles[place.tile];
    const int32_t next = tile.segments.empty() ? 0 : tile.segments.back().end;
    if (next == 0 || tile.segments.back().element != element)
      tile.segments.push_back({element, next});
    ++tile.segments.back().end;
    tile.input[next] = input;
    tile.slot[next] = place.slot;
  }
}

std::shared_ptr<const ConvPlan> CpuBackend::PlanFromLists(const Lists& lists, int64_t kernel_volume,
                                                          bool mirrored) {
  const auto plan = std::make_shared<TiledPlan>(lists.inputs, lists.outputs(), threads());
  const auto element_of = [&](int64_t entry) -> int64_t {
    const int32_t element = lists.element.empty() ? 0 : lists.element[entry];
    return mirrored ? kernel_volume - 1 - element : element;
  };
  Scratch<int32_t> cursors(*this, kernel_volume);
  ForRanges(plan->outputs, plan->tile_rows, [&](int64_t begin, int64_t end, int worker) {
    Tile& tile = plan->tiles[begin / plan->tile_rows];
    const int64_t first = lists.row_splits[begin], last = lists.row_splits[end];
    int32_t* const next = cursors[worker];
    std::fill_n(next, kernel_volume, 0);
    for (int64_t entry = first; entry < last; ++entry) ++next[element_of(entry)];
    tile.segments = SegmentsOf(next, kernel_volume);

    tile.input = Array<int32_t>(*this, last - first);
    tile.slot = Array<uint16_t>(*this, last - first);
    tile.edge = Array<int32_t>(*this, last - first);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t entry = lists.row_splits[row]; entry < lists.row_splits[row + 1]; ++entry) {
        const int32_t pair = next[element_of(entry)]++;
        tile.input[pair] = lists.index[entry];
        tile.slot[pair] = row - begin;
        tile.edge[pair] = lists.edge.empty() ? entry : lists.edge[entry];
      }
    }
  });
  return plan;
}

Lists CpuBackend::ListsFromPlan(const ConvPlan& any_plan) {
  const auto& plan = static_cast<const TiledPlan&>(any_plan);
  Lists lists;
  lists.inputs = plan.inputs;
  lists.row_splits = Array<int64_t>(*this, plan.outputs + 1);
  std::fill(lists.row_splits.begin(), lists.row_splits.end(), 0);
  ForTasks(plan.tiles.size(), threads(), [&](int64_t t, int) {
    for (const uint16_t slot : plan.tiles[t].slot) ++lists.row_splits[plan.OutputRow(t, slot) + 1];
  });
  std::partial_sum(lists.row_splits.begin(), lists.row_splits.end(), lists.row_splits.begin());

  lists.index = Array<int32_t>(*this, lists.row_splits[plan.outputs]);
  lists.element = Array<int32_t>(*this, lists.index.size());
  Scratch<int64_t> cursors(*this, plan.tile_rows);
  ForTasks(plan.tiles.size(), threads(), [&](int64_t t, int worker) {
    const Tile& tile = plan.tiles[t];
    int64_t* const next = cursors[worker];
    for (int64_t slot = 0; slot < plan.RowsIn(t); ++slot) {
      next[slot] = lists.row_splits[plan.OutputRow(t, slot)];
    }
    int64_t pair = 0;
    for (const Tile::Segment& segment : tile.segments) {
      for (; pair < segment.end; ++pair) {
        const int64_t entry = next[tile.slot[pair]]++;
        lists.index[entry] = tile.input[pair];
        lists.element[entry] = segment.element;
      }
    }
  });
  return lists;
}

}  // namespace tfsc::cpu
