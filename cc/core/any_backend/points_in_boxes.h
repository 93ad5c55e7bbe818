// The first box that holds each point.
//
// Each box is listed in the cells that it touches, in a grid whose cells are about its own size.
// The grids share one hash table, so empty space costs nothing. A point looks at one cell of each
// grid that is in use.
#pragma once

#include <cstring>

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/box_geometry.h"

namespace tfsc {
namespace box_grid {

// From one level to the next, cells grow fourfold. The last level has one endless cell.
inline constexpr int kLevels = 64, kFinestExponent = -40;
inline constexpr int kSpan = 4;  // the most cells that a box touches along an axis

TFSC_ANYWHERE inline int64_t CellAt(double place, int level) {
  const uint64_t bits = uint64_t(1023 - kFinestExponent - 2 * level) << 52;
  double scale;
  memcpy(&scale, &bits, sizeof scale);
  const double scaled = boxes::Clamp(level < kLevels - 1 ? place * scale : 0, 0x1p60);  // NaN too
  const int64_t truncated = static_cast<int64_t>(scaled);
  return truncated - (scaled < truncated);
}

// The cells of a box, on the finest level where they are few enough.
struct Cells {
  TFSC_ANYWHERE explicit Cells(const Cuboid& box) {
    // Going by the size alone puts like boxes on one level, wherever they lie.
    double side = 0;
    for (int d = 0; d < 2; ++d) {
      side = boxes::Max(side, 2 * box.reach[d] + std::fabs(box.centre[d]) * 0x1p-40);
    }
    level = PartitionPoint(kLevels - 1, [&](int64_t i) { return CellAt(side, i) >= kSpan - 1; });
    for (int d = 0; d < 2; ++d) {
      low[d] = CellAt(box.centre[d] - box.reach[d], level);
      high[d] = CellAt(box.centre[d] + box.reach[d], level);
    }
  }

  int level;
  int64_t low[2], high[2];
};

TFSC_ANYWHERE inline uint64_t Bucket(uint64_t cloud, int level, uint64_t x, uint64_t y, int bits) {
  uint64_t hash = x * 0x9e3779b97f4a7c15 + y * 0xc2b2ae3d27d4eb4f;
  hash += (cloud * kLevels + level) * 0x165667b19e3779f9;
  return (hash ^ hash >> 32) * 0xd6e8feb86659fd93 >> (64 - bits);
}

template <class T, class Device>
void FindBoxes(Device& device, const Containment& job, int32_t* found) {
  const int64_t slots = job.boxes.size() * kSpan * kSpan, clouds = job.box_splits.size() - 1;
  const int bits = BitLength(slots + 1);
  const int64_t buckets = int64_t{1} << bits;
  const Array<int64_t> of_points = device.Upload(job.point_splits);
  const Array<int64_t> of_boxes = device.Upload(job.box_splits);
  const int64_t *const point_splits = of_points.data(), *const box_splits = of_boxes.data();
  const Cuboid* const cuboids = job.boxes.data();

  const Array<uint64_t> keys(device, slots);
  const Array<int32_t> rows(device, slots);
  const Array<SharedWord> unused = device.Upload(std::vector<SharedWord>(kLevels, 1));
  ForEach(device, job.boxes.size(),
          [=, keys = keys.data(), rows = rows.data(),
           unused = unused.data()] TFSC_ON_DEVICE(int64_t row) {
            const Cells cells(cuboids[row]);
            const int64_t cloud = RangeOf(box_splits, clouds, row);
            LowerTo(unused + cells.level, 0);
            for (int i = 0; i < kSpan * kSpan; ++i) {
              const int64_t x = cells.low[0] + i / kSpan, y = cells.low[1] + i % kSpan;
              const bool touches = x <= cells.high[0] && y <= cells.high[1];
              keys[row * kSpan * kSpan + i] =
                  touches ? Bucket(cloud, cells.level, x, y, bits) : buckets;
              rows[row * kSpan * kSpan + i] = row;
            }
          });
  const Sorted<uint64_t> sorted = SortPairs(device, keys, rows, bits + 1);
  const Array<int32_t> starts(device, buckets + 1), levels(device, kLevels + 1);
  ForEach(device, buckets + 1,
          [=, keys = sorted.keys.data(), to = starts.data()] TFSC_ON_DEVICE(int64_t bucket) {
            to[bucket] = CountBelow(keys, slots, uint64_t(bucket));
          });
  ForEach(device, 1, [unused = unused.data(), levels = levels.data()] TFSC_ON_DEVICE(int64_t) {
    int count = 0;
    for (int level = 0; level < kLevels; ++level) {
      if (!unused[level]) levels[count++] = level;
    }
    levels[count] = -1;
  });

  ForEach(device, job.point_splits.back(),
          [=, positions = static_cast<const T*>(job.positions), starts = starts.data(),
           levels = levels.data(), listed = sorted.values.data()] TFSC_ON_DEVICE(int64_t point) {
            const T* const at = positions + 3 * point;
            const int64_t cloud = RangeOf(point_splits, clouds, point);
            int64_t first = box_splits[cloud + 1];
            for (const int32_t* level = levels; *level >= 0; ++level) {
              const uint64_t bucket =
                  Bucket(cloud, *level, CellAt(at[0], *level), CellAt(at[1], *level), bits);
              for (int32_t i = starts[bucket]; i < starts[bucket + 1] && listed[i] < first; ++i) {
                const int32_t row = listed[i];
                if (row >= box_splits[cloud] && boxes::Contains(cuboids[row], at)) first = row;
              }
            }
            found[point] = first < box_splits[cloud + 1] ? first : -1;
          });
}

}  // namespace box_grid

template <class Device>
void AnyBackend<Device>::FindBoxes(const Containment& job, int32_t* found) {
  (job.type == FloatType::kFloat64 ? box_grid::FindBoxes<double, Device>
                                   : box_grid::FindBoxes<float, Device>)(self(), job, found);
}

}  // namespace tfsc
