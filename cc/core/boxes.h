// Boxes that are turned about the vertical axis, as a back end is given them.
#pragma once

#include <vector>

#include "cc/core/array.h"

namespace tfsc {

inline constexpr int kBoxColumns = 7;  // x, y, z, length, width, height, heading

// A checked box. All geometry is done in float64, whatever type the boxes came in.
struct Cuboid {
  double centre[3], half[3];
  double cos, sin;
  double reach[2];  // of its footprint, from the centre along x and y
  double area, volume;
};

// Each box of `a` with each of `b` or, if `aligned`, with the one in the same row.
struct BoxPairs {
  FloatType type;  // of the results: kFloat32 or kFloat64
  Array<Cuboid> a, b;
  bool in_3d, aligned;
};

struct Suppression {
  FloatType type;  // of the scores. An IoU is rounded to it before it meets the threshold.
  Array<Cuboid> boxes;
  const void* scores;
  Array<int32_t> classes;       // empty for one class
  std::vector<int64_t> splits;  // where each cloud's boxes start; valid, and on the host
  double threshold;
  int64_t most_kept;  // of each cloud
};

struct Containment {
  FloatType type;
  const void* positions;  // [N, 3]
  Array<Cuboid> boxes;
  std::vector<int64_t> point_splits, box_splits;  // valid, equally long, and on the host
};

}  // namespace tfsc
