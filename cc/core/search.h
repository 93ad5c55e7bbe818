// Searches among points in three dimensions, as a back end is given them.
#pragma once

#include <vector>

#include "cc/core/array.h"
#include "cc/core/limits.h"

namespace tfsc {

enum class Metric { kL1, kL2, kLinf };

// Within a radius, rows ascend by index. The nearest ascend by distance, and then by index.
struct Search {
  FloatType type = FloatType::kFloat32;  // or kFloat64, for all the arrays
  const void* points = nullptr;          // [N, 3]
  const void* queries = nullptr;         // [M, 3]
  // Where each batch item's rows start. They are valid, equally long, and on the host.
  std::vector<int64_t> point_splits, query_splits;
  Metric metric = Metric::kL2;
  bool ignore_query_point = false;
  bool wants_distances = false;  // which are squared for kL2
  int64_t most_pairs = kMaxPairs;

  int64_t nearest = 0;  // how many to find, or 0 for all within the radius

  const void* radii = nullptr;
  int64_t radius_count = 0;  // 1, or M
  const char* radii_name = "radius";
  bool includes_radius = true;
  bool normalize_distances = false;
};

struct Sampling {
  FloatType type;
  const void* positions;        // [N, 3]
  std::vector<int64_t> splits;  // valid, and on the host
  int64_t count;                // to choose of each cloud, if it has so many
};

struct Neighbors {
  Array<int32_t> index;
  Array<int64_t> row_splits;
  std::shared_ptr<void> distances;  // null unless they are wanted, and there are some
};

}  // namespace tfsc
