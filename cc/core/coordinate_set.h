// A set of distinct voxels at one tensor stride.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "cc/core/array.h"
#include "cc/core/limits.h"

namespace tfsc {

using Stride = std::vector<int32_t>;   // one for each spatial axis
using Offsets = std::vector<int64_t>;  // [K, D], row-major

// Inclusive bounds for each column; column 0 is the batch index.
struct Box {
  int columns = 0;
  std::array<int64_t, 1 + kMaxRank> low{};
  std::array<int64_t, 1 + kMaxRank> high{};
};

// A voxel's "cell" is its coordinates with each spatial axis divided by the stride.
struct CoordinateSet {
  Stride stride;
  int64_t size = 0;
  Array<int32_t> coordinates;   // [size, 1 + D], in row order
  Array<int32_t> sorted_cells;  // [size, 1 + D], ascending by (batch, axis 0, axis 1, ...)
  Array<int32_t> sorted_rows;   // the row of each sorted cell; empty if rows are sorted already
  Box box;                      // of the cells

  int rank() const { return static_cast<int>(stride.size()); }
  int columns() const { return 1 + rank(); }
};

// The offsets of the reverse map, last first.
inline Offsets Mirror(const Offsets& offsets, int rank) {
  Offsets mirrored;
  mirrored.reserve(offsets.size());
  for (size_t end = offsets.size(); end > 0; end -= rank) {
    for (size_t i = end - rank; i < end; ++i) mirrored.push_back(-offsets[i]);
  }
  return mirrored;
}

inline bool IsUnit(const Stride& stride) {
  return std::all_of(stride.begin(), stride.end(), [](int32_t step) { return step == 1; });
}

template <class Int>
constexpr Int FloorDiv(Int value, Int positive_divisor) {
  return value / positive_divisor - (value % positive_divisor < 0);
}

template <class Int>
constexpr Int FloorMod(Int value, Int positive_divisor) {
  const Int remainder = value % positive_divisor;
  return remainder < 0 ? remainder + positive_divisor : remainder;
}

}  // namespace tfsc
