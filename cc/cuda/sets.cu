// Building coordinate sets, and looking voxels up in them.
#include "cc/core/faults.h"
#include "cc/core/keys.h"
#include "cc/core/steps.h"
#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {
namespace {

// Divides a row of coordinates by the stride. Without `coordinates`, the cells are there already.
struct CellWriter {
  __device__ void operator()(int64_t row) const {
    if (!coordinates) return;
    const int64_t at = row * (1 + stride.rank);
    cells[at] = coordinates[at];
    for (int d = 0; d < stride.rank; ++d)
      cells[at + 1 + d] = FloorDiv(coordinates[at + 1 + d], stride[d]);
  }

  PerAxis<int32_t> stride;
  const int32_t* coordinates;
  int32_t* cells;
};

// Cells that a launch writes which is needed anyway.
struct Cells {
  Cells(CudaBackend& backend, const Array<int32_t>& coordinates, const Stride& stride)
      : values(IsUnit(stride) ? coordinates : Array<int32_t>(backend, coordinates.size())),
        write{PerAxis<int32_t>(stride), IsUnit(stride) ? nullptr : coordinates.data(),
              values.data()} {}

  Array<int32_t> values;
  CellWriter write;
};

// Writes a cell into a row of coordinates.
struct VoxelWriter {
  __device__ void operator()(const int32_t* cell, int64_t row) const {
    int32_t* const voxel = coordinates + row * (1 + stride.rank);
    voxel[0] = cell[0];
    for (int d = 0; d < stride.rank; ++d) voxel[1 + d] = cell[1 + d] * stride[d];
  }

  PerAxis<int32_t> stride;
  int32_t* coordinates;
};

Box BoundingBox(CudaBackend& backend, const Array<int32_t>& cells, int columns) {
  Box box;
  box.columns = columns;
  const int64_t rows = cells.size() / columns;
  if (rows == 0) return box;
  // Both bounds are kept as minima of unsigned distances from an end of int32, so one fill starts
  // them.
  const Array<uint32_t> found(backend, 2 * columns);
  backend.Fill(found.data(), 0xFF, found.size() * sizeof(uint32_t));
  constexpr int kRowsPerWarp = 16 * kWarp;
  ForEachWarp(backend, CeilDiv(rows, kRowsPerWarp) * columns,
              [=, from = cells.data(), to = found.data()] __device__(int64_t task, int lane) {
                const int64_t column = task % columns, first = task / columns * kRowsPerWarp;
                int32_t low = kInt32Max, high = kInt32Min;
                for (int64_t row = first + lane; row < std::min(rows, first + kRowsPerWarp);
                     row += kWarp) {
                  low = std::min(low, from[row * columns + column]);
                  high = std::max(high, from[row * columns + column]);
                }
                for (int distance = kWarp / 2; distance > 0; distance /= 2) {
                  low = std::min(low, __shfl_xor_sync(kAllLanes, low, distance));
                  high = std::max(high, __shfl_xor_sync(kAllLanes, high, distance));
                }
                if (lane != 0) return;
                atomicMin(to + column, uint32_t(low - kInt32Min));
                atomicMin(to + columns + column, uint32_t(kInt32Max - high));
              });
  const auto distances = backend.Download(found.data(), found.size());
  for (int c = 0; c < columns; ++c) {
    box.low[c] = kInt32Min + distances[c];
    box.high[c] = kInt32Max - distances[columns + c];
  }
  return box;
}

// Rounding down keeps the order of cells.
Box Coarsened(Box box, const Stride& factors) {
  for (int c = 1; c < box.columns; ++c) {
    box.low[c] = FloorDiv<int64_t>(box.low[c], factors[c - 1]);
    box.high[c] = FloorDiv<int64_t>(box.high[c], factors[c - 1]);
  }
  return box;
}

// Sorts `order`, or all rows if that is empty, by `bits` of their cells' keys from bit `shift` up.
template <class Key, class Digit>
Array<int32_t> SortByKey(CudaBackend& backend, const Cells& cells, const Box& box,
                         const Array<int32_t>& order, int shift, int bits) {
  const KeyPacker<Key> packer(box);
  const int64_t columns = box.columns, count = cells.values.size() / columns;
  const Array<Digit> digits(backend, count);
  const Array<int32_t> rows = order.empty() ? Array<int32_t>(backend, count) : order;
  const bool in_order = order.empty();
  ForEach(backend, count,
          [=, write = cells.write, rows = rows.data(), to = digits.data()] __device__(int64_t i) {
            if (in_order) {
              rows[i] = i;
              write(i);
            }
            to[i] = static_cast<Digit>(packer.Pack(write.cells + rows[i] * columns) >> shift);
          });
  return SortPairs(backend, digits, rows, bits).values;
}

// Equal cells keep their order.
Array<int32_t> SortedRows(CudaBackend& backend, const Cells& cells, const Box& box) {
  const int bits = KeyBits(box, 0, "the bounding box");
  if (bits <= 32) return SortByKey<uint32_t, uint32_t>(backend, cells, box, {}, 0, bits);
  if (bits <= 64) return SortByKey<uint64_t, uint64_t>(backend, cells, box, {}, 0, bits);
  const auto by_low_half = SortByKey<Key128, uint64_t>(backend, cells, box, {}, 0, 64);
  return SortByKey<Key128, uint64_t>(backend, cells, box, by_low_half, 64, bits - 64);
}

struct Groups {
  Array<int32_t> firsts;  // the earliest row of each distinct cell, in the cells' sorted order
  Array<int32_t> of_row;  // each row's place in `firsts`
};

// Gives a set with a box its size and sorted cells and, if its rows are sorted too, coordinates.
Groups GroupEqualCells(CudaBackend& backend, const Cells& cells, RowOrder row_order,
                       CoordinateSet& set) {
  RequireInt32Cells(set.box, set.stride);
  const Array<int32_t> sorted = SortedRows(backend, cells, set.box);
  const int32_t *const order = sorted.data(), *const values = cells.values.data();
  const int64_t columns = set.columns();
  const Selection starts = Select(backend, sorted.size(), [=] __device__(int64_t i) {
    bool differs = i == 0;
    for (int c = 0; c < columns && !differs; ++c) {
      differs = values[order[i] * columns + c] != values[order[i - 1] * columns + c];
    }
    return differs;
  });
  set.size = starts.Size(backend);
  set.sorted_cells = Array<int32_t>(backend, set.size * columns);
  const bool scales = row_order == RowOrder::kSorted && !IsUnit(set.stride);
  set.coordinates = scales ? Array<int32_t>(backend, set.size * columns) : set.sorted_cells;
  const VoxelWriter write{PerAxis<int32_t>(set.stride), set.coordinates.data()};
  const Groups groups{{backend, set.size}, {backend, sorted.size()}};
  int32_t *const firsts = groups.firsts.data(), *const of_row = groups.of_row.data();
  int32_t* const sorted_cells = set.sorted_cells.data();
  ForEach(backend, sorted.size(), [=, starts = starts.view()] __device__(int64_t i) {
    const int32_t row = order[i], group = of_row[row] = starts.Before(i + 1) - 1;
    if (!starts.Has(i)) return;
    firsts[group] = row;
    for (int c = 0; c < columns; ++c) sorted_cells[group * columns + c] = values[row * columns + c];
    if (scales) write(values + row * columns, group);
  });
  return groups;
}

// Gives the set its rows in order of first appearance. Returns where each given row went.
Array<int32_t> OrderByAppearance(CudaBackend& backend, const Array<int32_t>& cells,
                                 const Groups& groups, CoordinateSet& set) {
  const int64_t count = groups.of_row.size(), columns = set.columns();
  if (set.size == count && IsUnit(set.stride)) {
    set.sorted_rows = groups.firsts;
    set.coordinates = cells;
    return Iota(backend, count);
  }
  const int32_t *const firsts = groups.firsts.data(), *const of_row = groups.of_row.data();
  const Selection kept =
      Select(backend, count, [=] __device__(int64_t row) { return firsts[of_row[row]] == row; });
  set.sorted_rows = Array<int32_t>(backend, set.size);
  set.coordinates = Array<int32_t>(backend, set.size * columns);
  const VoxelWriter write{PerAxis<int32_t>(set.stride), set.coordinates.data()};
  const Array<int32_t> rows(backend, count);
  int32_t *const sorted_rows = set.sorted_rows.data(), *const values = cells.data();
  ForEach(backend, count, [=, kept = kept.view(), to = rows.data()] __device__(int64_t row) {
    const int32_t new_row = to[row] = kept.Before(firsts[of_row[row]]);
    if (!kept.Has(row)) return;
    sorted_rows[of_row[row]] = new_row;
    write(values + row * columns, new_row);
  });
  return rows;
}

}  // namespace

MergedSet CudaBackend::MakeSet(const Array<int32_t>& coordinates, const Stride& stride,
                               RowOrder order) {
  const auto set = std::make_shared<CoordinateSet>();
  set->stride = stride;
  RequireRowCount(coordinates.size() / set->columns());
  const Cells cells(*this, coordinates, stride);
  set->box = Coarsened(BoundingBox(*this, coordinates, set->columns()), stride);
  const Groups groups = GroupEqualCells(*this, cells, order, *set);
  if (order == RowOrder::kSorted) return {set, groups.of_row};
  return {set, OrderByAppearance(*this, cells.values, groups, *set)};
}

// The box follows from the finer one without a wait.
std::shared_ptr<const CoordinateSet> CudaBackend::Coarsen(const CoordinateSet& fine,
                                                          const Stride& stride) {
  const auto set = std::make_shared<CoordinateSet>();
  set->stride = stride;
  Stride factors = stride;
  for (int d = 0; d < fine.rank(); ++d) factors[d] /= fine.stride[d];
  set->box = Coarsened(fine.box, factors);
  GroupEqualCells(*this, Cells(*this, fine.coordinates, stride), RowOrder::kSorted, *set);
  return set;
}

Array<int32_t> CudaBackend::Find(const CoordinateSet& set, const Array<int32_t>& coordinates,
                                 bool containing) {
  const int64_t columns = set.columns();
  const RowFinder find(set, containing);
  const Array<int32_t> rows(*this, coordinates.size() / columns);
  ForEach(*this, rows.size(),
          [=, from = coordinates.data(), to = rows.data()] __device__(int64_t i) {
            to[i] = find(from + i * columns);
          });
  return rows;
}

Array<int32_t> CudaBackend::Reach(const CoordinateSet& set, const Offsets& steps,
                                  const Stride& stride, const std::vector<int64_t>& shape) {
  const int64_t rows = set.size, rank = set.rank(), columns = 1 + rank;
  const StepGroups groups(steps, stride);
  const Array<int32_t> remainders = Upload(groups.remainders), splits = Upload(groups.splits);
  const StepFinder find{PerAxis<int32_t>(stride), splits.size() - 1, remainders.data(),
                        splits.data()};
  const int32_t* const voxels = set.coordinates.data();
  const Array<int64_t> starts(*this, rows + 1);
  const Array<int32_t> first_steps(*this, rows);
  int64_t* const start = starts.data();
  int32_t* const first_step = first_steps.data();
  ForEach(*this, rows + 1, [=] __device__(int64_t row) {
    const auto range = row < rows ? find(voxels + row * columns) : StepFinder::Range{0, 0};
    start[row] = range.end - range.begin;
    if (row < rows) first_step[row] = range.begin;
  });
  ExclusiveSum(*this, starts, starts);
  const int64_t count = Last(*this, starts);
  RequireReachCount(rows, count);

  const Stepper stepper{PerAxis<int32_t>(stride), PerAxis<int64_t>(shape)};
  const Array<int64_t> uploaded = Upload(groups.steps);
  const auto land = [=, moves = uploaded.data()] __device__(int64_t i, int32_t* to) {
    const int64_t row = RangeOf(start, rows, i);
    return stepper(voxels + row * columns, moves + (first_step[row] + i - start[row]) * rank, to);
  };
  const int64_t fault = FindFirst(*this, count, [=] __device__(int64_t i) {
    int32_t voxel[1 + kMaxRank];
    return land(i, voxel) == Landing::kOutsideInt32;
  });
  if (fault >= 0) {
    const std::vector<int64_t> all = Download(start, rows + 1);
    const int64_t row = std::upper_bound(all.begin(), all.end(), fault) - all.begin() - 1;
    const int64_t step = Download(first_step + row, 1)[0] + fault - all[row];
    FailOnStep(Download(voxels + row * columns, columns).data(), &groups.steps[step * rank], rank);
  }
  const Selection kept = Select(*this, count, [=] __device__(int64_t i) {
    int32_t voxel[1 + kMaxRank];
    return land(i, voxel) == Landing::kKept;
  });
  const Array<int32_t> reached(*this, kept.Size(*this) * columns);
  ForEach(*this, count, [=, kept = kept.view(), to = reached.data()] __device__(int64_t i) {
    if (kept.Has(i)) land(i, to + kept.Before(i) * columns);
  });
  return reached;
}

}  // namespace tfsc::cuda
