// What is computed for one voxel or point. These types hold no memory, so a GPU takes them by
// value.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "cc/core/coordinate_set.h"

namespace tfsc {

template <class T>
struct PerAxis {
  explicit PerAxis(const std::vector<T>& given) : rank(given.size()) {
    std::copy(given.begin(), given.end(), values.begin());
  }
  TFSC_ANYWHERE T operator[](int axis) const { return values[axis]; }

  int rank;
  std::array<T, kMaxRank> values{};
};

// Whether the batch index is in range and the voxel is on the stride's lattice.
TFSC_ANYWHERE inline bool IsValidVoxel(const int32_t* voxel, const PerAxis<int32_t>& stride) {
  bool valid = voxel[0] >= 0 && voxel[0] < kMaxBatchSize;
  for (int d = 0; d < stride.rank; ++d) valid &= stride[d] == 1 || voxel[1 + d] % stride[d] == 0;
  return valid;
}

// The place of `row` among `count` ascending rows, or -1.
TFSC_ANYWHERE inline int64_t FindRow(const int32_t* rows, int64_t count, const int32_t* row,
                                     int columns) {
  for (int64_t low = 0, high = count; low < high;) {
    const int64_t middle = (low + high) / 2;
    const int32_t* const other = rows + middle * columns;
    int c = 0;
    while (c < columns && row[c] == other[c]) ++c;
    if (c == columns) return middle;
    if (row[c] < other[c]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return -1;
}

// See Backend::Find.
class RowFinder {
 public:
  RowFinder(const CoordinateSet& set, bool containing)
      : stride_(set.stride),
        size_(set.size),
        cells_(set.sorted_cells.data()),
        rows_(set.sorted_rows.data()),
        containing_(containing) {}

  TFSC_ANYWHERE int32_t operator()(const int32_t* voxel) const {
    int32_t cell[1 + kMaxRank];
    return SetCell(voxel, cell) ? RowAt(FindRow(cells_, size_, cell, 1 + stride_.rank)) : -1;
  }

  // Gives whether the voxel has a cell to look for.
  TFSC_ANYWHERE bool SetCell(const int32_t* voxel, int32_t* cell) const {
    cell[0] = voxel[0];
    for (int c = 1; c <= stride_.rank; ++c) {
      if (!containing_ && voxel[c] % stride_[c - 1] != 0) return false;
      cell[c] = FloorDiv(voxel[c], stride_[c - 1]);
    }
    return true;
  }

  // For a place among the sorted cells, or -1.
  TFSC_ANYWHERE int32_t RowAt(int64_t place) const {
    return place >= 0 && rows_ ? rows_[place] : place;
  }

 private:
  PerAxis<int32_t> stride_;
  int64_t size_;
  const int32_t *cells_, *rows_;
  bool containing_;
};

// Sets the spatial coordinates of a point's voxel, unless they are not int32 values.
TFSC_ANYWHERE inline bool QuantizePoint(const double* position, const PerAxis<double>& voxel_size,
                                        int32_t* to) {
  for (int d = 0; d < voxel_size.rank; ++d) {
    const double value = std::floor(position[d] / voxel_size[d]);
    if (!(value >= kInt32Min && value <= kInt32Max)) return false;
    to[d] = static_cast<int32_t>(value);
  }
  return true;
}

// How far into its cell a point lies along one axis, from 0 to 1. The cell comes from the integer
// voxel, as it does for the map that interpolation weights go with.
TFSC_ANYWHERE inline double CellFraction(double position, double voxel_size, int32_t stride) {
  const double voxel = position / voxel_size;
  return (voxel - FloorDiv<int64_t>(std::floor(voxel), stride) * stride) / stride;
}

}  // namespace tfsc
