// The parts of Backend::Reach that every device shares.
#pragma once

#include <map>

#include "cc/core/voxels.h"

namespace tfsc {

// Steps, grouped by the remainder modulo the stride that a voxel must have to land on a multiple of
// it. A voxel then tries only its own group: of a pooling window's steps, that is one.
struct StepGroups {
  StepGroups(const Offsets& given, const Stride& stride) {
    const size_t rank = stride.size();
    std::map<std::vector<int32_t>, Offsets> groups;
    for (auto step = given.begin(); step != given.end(); step += rank) {
      std::vector<int32_t> remainder(rank);
      for (size_t d = 0; d < rank; ++d) remainder[d] = FloorMod<int64_t>(-step[d], stride[d]);
      Offsets& group = groups[remainder];
      group.insert(group.end(), step, step + rank);
    }
    for (const auto& [remainder, group] : groups) {
      remainders.insert(remainders.end(), remainder.begin(), remainder.end());
      steps.insert(steps.end(), group.begin(), group.end());
      splits.push_back(steps.size() / rank);
    }
  }

  std::vector<int32_t> remainders;  // [groups, D], ascending
  std::vector<int32_t> splits{0};   // [groups + 1]
  Offsets steps;
};

// Finds a voxel's group among StepGroups' arrays, wherever those lie.
struct StepFinder {
  struct Range {
    int32_t begin, end;
  };

  TFSC_ANYWHERE Range operator()(const int32_t* voxel) const {
    int32_t remainder[kMaxRank];
    for (int d = 0; d < stride.rank; ++d) remainder[d] = FloorMod(voxel[1 + d], stride[d]);
    const int64_t group = FindRow(remainders, groups, remainder, stride.rank);
    return group < 0 ? Range{0, 0} : Range{splits[group], splits[group + 1]};
  }

  PerAxis<int32_t> stride;
  int64_t groups;
  const int32_t *remainders, *splits;
};

enum class Landing { kDropped, kKept, kOutsideInt32 };

struct Stepper {
  PerAxis<int32_t> stride;
  PerAxis<int64_t> shape;

  // Sets `to` to voxel + step, for a step of the voxel's group.
  TFSC_ANYWHERE Landing operator()(const int32_t* voxel, const int64_t* step, int32_t* to) const {
    bool fits = true;
    to[0] = voxel[0];
    for (int d = 0; d < stride.rank; ++d) {
      const int64_t value = voxel[1 + d] + step[d];
      if (shape.rank > 0 && (value < 0 || value / stride[d] >= shape[d])) return Landing::kDropped;
      fits &= value >= kInt32Min && value <= kInt32Max;
      to[1 + d] = static_cast<int32_t>(value);
    }
    return fits ? Landing::kKept : Landing::kOutsideInt32;
  }
};

}  // namespace tfsc
