// Checks of the values in users' index arrays. Values go to the host only to word the first fault.
#pragma once

#include <algorithm>
#include <limits>

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/faults.h"
#include "cc/core/voxels.h"

namespace tfsc {

template <class T, class Device>
Array<int32_t> CopyChecked(Device& device, IntView view, const IndexRule& rule) {
  const T* const values = static_cast<const T*>(view.data);
  const Array<int32_t> copy(device, view.size);
  // Every valid value fits an int32, and comparing in that lets a CPU take more at a time.
  using Bound = std::common_type_t<T, int32_t>;
  const Bound low = std::clamp(rule.low, kInt32Min, kInt32Max);
  const Bound high = std::clamp(rule.high, kInt32Min, kInt32Max);
  const auto copy_and_test = [=, to = copy.data()] TFSC_ON_DEVICE(int64_t i) -> bool {
    const Bound value = values[i];
    to[i] = static_cast<int32_t>(value);
    return (value < low) | (value > high);
  };
  if (rule.low <= std::numeric_limits<T>::min() && rule.high >= std::numeric_limits<T>::max()) {
    ForEach(device, view.size, copy_and_test);  // nothing to wait for
  } else if (const int64_t fault = FindFirst(device, view.size, copy_and_test); fault >= 0) {
    FailOnIndex(rule, fault, device.Download(values + fault, 1)[0]);
  }
  return copy;
}

template <class Device>
Array<int32_t> AnyBackend<Device>::CheckedIndices(IntView values, const IndexRule& rule) {
  if (values.type == IntType::kUint8) return CopyChecked<uint8_t>(self(), values, rule);
  if (values.type == IntType::kInt16) return CopyChecked<int16_t>(self(), values, rule);
  if (values.type == IntType::kInt32) return CopyChecked<int32_t>(self(), values, rule);
  return CopyChecked<int64_t>(self(), values, rule);
}

template <class Device>
Array<int64_t> AnyBackend<Device>::CheckedRowSplits(const int64_t* row_splits, int64_t count,
                                                    int64_t entries, const char* name) {
  const Array<int64_t> copy(*this, count);
  const int64_t fault = FindFirst(self(), count, [=, to = copy.data()] TFSC_ON_DEVICE(int64_t i) {
    const int64_t split = to[i] = row_splits[i];
    return (i == 0 ? split != 0 : split < row_splits[i - 1]) ||
           (i == count - 1 && split != entries);
  });
  if (count == 0 || fault >= 0) {
    RequireRowSplits(Download(row_splits, count).data(), count, entries, name);
  }
  return copy;
}

template <class Device>
int64_t AnyBackend<Device>::CheckCoordinates(const Array<int32_t>& coordinates,
                                             const Stride& stride) {
  const int64_t columns = 1 + stride.size(), rows = coordinates.size() / columns;
  if (rows == 0) return 0;
  const PerAxis<int32_t> steps(stride);
  const int32_t* const voxels = coordinates.data();
  // Two minima, which one wait fetches: of the faulty rows, and of the batch indices' complements.
  const Array<SharedWord> least(*this, 2);
  self().Fill(least.data(), 0xFF, 2 * sizeof(SharedWord));
  ForEach(self(), rows, [=, least = least.data()] TFSC_ON_DEVICE(int64_t row) {
    const int32_t* const voxel = voxels + row * columns;
    if (!IsValidVoxel(voxel, steps)) LowerTo(least, row);
    // An item's rows usually stand together, so few rows get this far.
    if (row == 0 || voxel[0] > voxel[-columns]) LowerTo(least + 1, ~SharedWord(voxel[0]));
  });
  const auto found = Download(least.data(), 2);
  if (const int64_t fault = found[0]; fault >= 0) {
    FailOnVoxel(fault, Download(voxels + fault * columns, columns).data(), stride);
  }
  return ~found[1] + 1;
}

}  // namespace tfsc
