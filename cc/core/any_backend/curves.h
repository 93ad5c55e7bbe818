// Each cell's place along a space-filling curve.
#pragma once

#include <algorithm>

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/curve.h"

namespace tfsc {

template <class Device>
void AnyBackend<Device>::CurveCodes(const Curve& given, const Array<int32_t>& cells,
                                    int64_t* codes) {
  const int64_t columns = 1 + given.rank;
  ForEach(self(), cells.size() / columns,
          [=, curve = given, from = cells.data()] TFSC_ON_DEVICE(int64_t row) {
            codes[row] = static_cast<int64_t>(curve.Code(from + row * columns, curve.depth));
          });
}

// For each item, the complements of its largest magnitude, and of whether it has a negative cell.
template <class Device>
Array<SharedWord> ExtentsOfItems(Device& device, const CoordinateSet& set, int64_t margin) {
  const Array<SharedWord> extents(device, 2 * (set.box.high[0] + 1));
  const int64_t columns = set.columns();
  device.Fill(extents.data(), 0xFF, extents.size() * sizeof(SharedWord));
  ForEach(device, set.size,
          [=, cells = set.sorted_cells.data(), all = extents.data()] TFSC_ON_DEVICE(int64_t i) {
            const int32_t* const cell = cells + i * columns;
            SharedWord* const own = all + 2 * cell[0];
            for (int c = 1; c < columns; ++c) {
              LowerTo(own, ~SharedWord(Curve::Magnitude(cell[c], cell[c], margin)));
              if (cell[c] < 0) LowerTo(own + 1, ~SharedWord{1});
            }
          });
  return extents;
}

// Long codes are sorted by their low half, and then by their high one.
template <class Device>
Array<int32_t> AnyBackend<Device>::OrderAlong(const Curve& given, const CoordinateSet& set) {
  if (set.size == 0) return {};
  const Array<SharedWord> extents =
      given.own_depths ? ExtentsOfItems(self(), set, given.margin) : Array<SharedWord>();
  const int64_t columns = set.columns();
  const int bits = given.bits() + BitLength(set.box.high[0]);
  const Array<uint64_t> keys(*this, set.size);
  Array<int32_t> rows(*this, set.size);
  for (int shift = 0; shift == 0 || shift < bits; shift += 64) {
    ForEach(self(), set.size,
            [=, curve = given, stride = PerAxis<int32_t>(set.stride),
             voxels = set.coordinates.data(), extents = extents.data(), rows = rows.data(),
             keys = keys.data()] TFSC_ON_DEVICE(int64_t i) {
              if (shift == 0) rows[i] = i;
              const int32_t* const voxel = voxels + rows[i] * columns;
              int32_t cell[1 + kMaxRank] = {voxel[0]};
              for (int d = 0; d < curve.rank; ++d) cell[1 + d] = voxel[1 + d] / stride[d];
              const int depth =
                  extents ? Curve::LeastDepth(~extents[2 * cell[0]], ~extents[2 * cell[0] + 1])
                          : curve.depth;
              keys[i] = static_cast<uint64_t>(curve.Code(cell, depth) >> shift);
            });
    rows = SortPairs(self(), keys, rows, std::min(bits - shift, 64)).values;
  }
  return rows;
}

}  // namespace tfsc
