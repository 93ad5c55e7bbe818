// Building coordinate sets, and looking voxels up in them.
#include <numeric>

#include "cc/core/faults.h"
#include "cc/core/keys.h"
#include "cc/core/steps.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/radix_sort.h"

namespace tfsc::cpu {
namespace {

// Applies change(value, stride of its axis) to the spatial columns. Stride 1 changes nothing.
template <class Change>
Array<int32_t> Rescale(CpuBackend& backend, const Array<int32_t>& from, const Stride& stride,
                       const Change& change) {
  const int64_t rank = stride.size(), columns = 1 + rank;
  if (IsUnit(stride)) return from;
  const Array<int32_t> to(backend, from.size());
  backend.ForRanges(from.size() / columns, kLightRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t at = begin * columns; at < end * columns; at += columns) {
      to[at] = from[at];
      for (int d = 0; d < rank; ++d) to[at + 1 + d] = change(from[at + 1 + d], stride[d]);
    }
  });
  return to;
}

Array<int32_t> GatherCells(CpuBackend& backend, const Array<int32_t>& from, int64_t columns,
                           const Array<int32_t>& rows) {
  const Array<int32_t> to(backend, rows.size() * columns);
  backend.GatherRows(from.data(), columns * sizeof(int32_t), rows, to.data());
  return to;
}

Box BoundingBox(const Array<int32_t>& cells, int columns) {
  Box box;
  box.columns = columns;
  if (cells.empty()) return box;
  // Several rows at a time, so that the loop is long enough for vectors.
  constexpr int kRows = 16;
  const int span = kRows * columns;
  int32_t low[kRows * (1 + kMaxRank)], high[kRows * (1 + kMaxRank)];
  for (int i = 0; i < span; ++i) low[i] = high[i] = cells[i % columns];
  for (int64_t at = 0; at < cells.size(); at += span) {
    const int32_t* const values = &cells[at];
    for (int i = 0, count = std::min<int64_t>(span, cells.size() - at); i < count; ++i) {
      low[i] = std::min(low[i], values[i]);
      high[i] = std::max(high[i], values[i]);
    }
  }
  for (int i = 0; i < span; ++i) {
    const int c = i % columns;
    box.low[c] = i < columns ? low[i] : std::min<int64_t>(box.low[c], low[i]);
    box.high[c] = i < columns ? high[i] : std::max<int64_t>(box.high[c], high[i]);
  }
  return box;
}

struct Groups {
  Array<int32_t> firsts;  // the earliest row of each distinct cell, in the cells' sorted order
  // Each row's place in `firsts`; its own number if all rows are kept as they came.
  Array<int32_t> of_row;
};

template <class Key>
Groups GroupEqualCells(CpuBackend& backend, const Array<int32_t>& cells, const Box& box, int bits,
                       RowOrder order) {
  const int64_t count = cells.size() / box.columns;
  Array<KeyedRow<Key>> entries(backend, count);
  backend.ForRanges(count, kLightRows, [&](int64_t begin, int64_t end, int) {
    const KeyPacker<Key> packer(box);
    for (int32_t row = begin; row < end; ++row) {
      entries[row] = {packer.Pack(&cells[int64_t{row} * box.columns]), row};
    }
  });
  if (!std::is_sorted(entries.begin(), entries.end())) RadixSort(backend, bits, entries);

  const auto starts_group = [&](int64_t i) { return i == 0 || entries[i - 1] < entries[i]; };
  std::vector<int64_t> groups_before(CeilDiv(count, kLightRows) + 1);
  backend.ForRanges(count, kLightRows, [&](int64_t begin, int64_t end, int) {
    int64_t groups = 0;
    for (int64_t i = begin; i < end; ++i) groups += starts_group(i);
    groups_before[begin / kLightRows + 1] = groups;
  });
  std::partial_sum(groups_before.begin(), groups_before.end(), groups_before.begin());
  const Groups groups{{backend, groups_before.back()}, {backend, count}};
  const bool keeps_rows = order == RowOrder::kFirstAppearance && groups.firsts.size() == count;
  backend.ForRanges(count, kLightRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin, next = groups_before[begin / kLightRows]; i < end; ++i) {
      if (starts_group(i)) groups.firsts[next++] = entries[i].row;
      groups.of_row[keeps_rows ? i : entries[i].row] = next - 1;
    }
  });
  return groups;
}

// Renumbers the groups by first appearance, and gives the set that row order.
void OrderByAppearance(CpuBackend& backend, const Array<int32_t>& cells, const Groups& groups,
                       CoordinateSet& set, Array<int32_t>& row_cells) {
  if (set.size == groups.of_row.size()) {
    set.sorted_rows = groups.firsts;
    row_cells = cells;
    return;
  }
  set.sorted_rows = Array<int32_t>(backend, set.size);
  const Array<int32_t> firsts_by_row(backend, set.size);
  int32_t seen = 0;
  for (int64_t row = 0; row < groups.of_row.size(); ++row) {
    const int32_t group = groups.of_row[row];
    if (groups.firsts[group] == row) {
      firsts_by_row[seen] = row;
      set.sorted_rows[group] = seen++;
    }
    groups.of_row[row] = set.sorted_rows[group];
  }
  row_cells = GatherCells(backend, cells, set.columns(), firsts_by_row);
}

// Bisects the set's keys for several voxels at once and without branches, so that their waits for
// memory overlap and none is mispredicted.
void FindByKeys(CpuBackend& backend, const CoordinateSet& set, const RowFinder& finder,
                const Array<int32_t>& coordinates, const Array<int32_t>& rows) {
  constexpr int kTogether = 8;
  constexpr uint64_t kAbsent = ~uint64_t{0};
  const int columns = set.columns();
  const KeyPacker<uint64_t> packer(set.box);
  const Array<uint64_t> keys(backend, set.size);
  backend.ForRanges(set.size, kLightRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) keys[i] = packer.Pack(&set.sorted_cells[i * columns]);
  });
  const auto key_of = [&](int64_t i) {
    int32_t cell[1 + kMaxRank];
    if (!finder.SetCell(&coordinates[i * columns], cell)) return kAbsent;
    for (int c = 0; c < columns; ++c) {
      if (cell[c] < set.box.low[c] || cell[c] > set.box.high[c]) return kAbsent;
    }
    return packer.Pack(cell);
  };
  backend.ForRanges(rows.size(), kLightRows, [&](int64_t begin, int64_t end, int) {
    for (; begin < end; begin += kTogether) {
      const int count = std::min<int64_t>(kTogether, end - begin);
      uint64_t wanted[kTogether] = {};
      int64_t places[kTogether] = {};
      for (int i = 0; i < count; ++i) wanted[i] = key_of(begin + i);
      for (int64_t left = set.size; left > 1; left -= left / 2) {
        for (int i = 0; i < kTogether; ++i) {
          places[i] += left / 2 & -int64_t{keys[places[i] + left / 2] <= wanted[i]};
        }
      }
      for (int i = 0; i < count; ++i) {
        rows[begin + i] = finder.RowAt(keys[places[i]] == wanted[i] ? places[i] : -1);
      }
    }
  });
}

}  // namespace

MergedSet CpuBackend::MakeSet(const Array<int32_t>& coordinates, const Stride& stride,
                              RowOrder order) {
  const auto set = std::make_shared<CoordinateSet>();
  set->stride = stride;
  const int columns = set->columns();
  const int64_t count = coordinates.size() / columns;
  RequireRowCount(count);

  const Array<int32_t> cells = Rescale(*this, coordinates, stride, FloorDiv<int32_t>);
  set->box = BoundingBox(cells, columns);
  RequireInt32Cells(set->box, stride);
  const int bits = KeyBits(set->box, 0, "the bounding box");
  const Groups groups = bits <= 32 ? GroupEqualCells<uint32_t>(*this, cells, set->box, bits, order)
                        : bits <= 64
                            ? GroupEqualCells<uint64_t>(*this, cells, set->box, bits, order)
                            : GroupEqualCells<Key128>(*this, cells, set->box, bits, order);
  set->size = groups.firsts.size();

  const bool came_sorted = std::is_sorted(groups.firsts.begin(), groups.firsts.end());
  set->sorted_cells =
      came_sorted && set->size == count ? cells : GatherCells(*this, cells, columns, groups.firsts);
  Array<int32_t> row_cells = set->sorted_cells;
  if (order == RowOrder::kFirstAppearance && !came_sorted) {
    OrderByAppearance(*this, cells, groups, *set, row_cells);
  }
  set->coordinates = Rescale(*this, row_cells, stride, std::multiplies<int32_t>());
  return {set, groups.of_row};
}

Array<int32_t> CpuBackend::Find(const CoordinateSet& set, const Array<int32_t>& coordinates,
                                bool containing) {
  const int64_t columns = set.columns();
  const RowFinder find(set, containing);
  const Array<int32_t> rows(*this, coordinates.size() / columns);
  const bool repays_keys = set.size > 0 && 16 * rows.size() >= set.size;
  if (repays_keys && KeyBits(set.box, 0, "the bounding box") < 64) {
    FindByKeys(*this, set, find, coordinates, rows);
    return rows;
  }
  ForRanges(rows.size(), kLightRows / 4, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) rows[i] = find(&coordinates[i * columns]);
  });
  return rows;
}

Array<int32_t> CpuBackend::Reach(const CoordinateSet& set, const Offsets& steps,
                                 const Stride& stride, const std::vector<int64_t>& shape) {
  const int64_t rank = set.rank(), columns = 1 + rank;
  const StepGroups groups(steps, stride);
  const StepFinder find{PerAxis(stride), static_cast<int64_t>(groups.splits.size()) - 1,
                        groups.remainders.data(), groups.splits.data()};
  const Array<StepFinder::Range> ranges(*this, set.size);
  ForRanges(set.size, kLightRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) ranges[row] = find(&set.coordinates[row * columns]);
  });
  int64_t pairs = 0;
  for (const auto [begin, end] : ranges) pairs += end - begin;
  RequireReachCount(set.size, pairs);

  const Stepper step{PerAxis(stride), PerAxis(shape)};
  const int64_t piece = CeilDiv(kLightRows, 1 + pairs / std::max<int64_t>(set.size, 1));
  const auto visit = [&](int64_t begin, int64_t end, const auto& keep) {
    int32_t voxel[1 + kMaxRank];
    for (int64_t row = begin; row < end; ++row) {
      const int32_t* const from = &set.coordinates[row * columns];
      for (int64_t k = ranges[row].begin; k < ranges[row].end; ++k) {
        const Landing landing = step(from, &groups.steps[k * rank], voxel);
        if (landing == Landing::kOutsideInt32) FailOnStep(from, &groups.steps[k * rank], rank);
        if (landing == Landing::kKept) keep(voxel);
      }
    }
  };
  std::vector<int64_t> starts(CeilDiv(set.size, piece) + 1);
  ForRanges(set.size, piece, [&](int64_t begin, int64_t end, int) {
    int64_t values = 0;
    visit(begin, end, [&](const int32_t*) { values += columns; });
    starts[begin / piece + 1] = values;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const Array<int32_t> reached(*this, starts.back());
  ForRanges(set.size, piece, [&](int64_t begin, int64_t end, int) {
    int32_t* next = reached.data() + starts[begin / piece];
    visit(begin, end, [&](const int32_t* voxel) { next = std::copy_n(voxel, columns, next); });
  });
  return reached;
}

}  // namespace tfsc::cpu
