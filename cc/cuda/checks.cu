// Checks of the values in users' index arrays. Values go to the host only to word an error.
#include <limits>

#include "cc/core/faults.h"
#include "cc/core/voxels.h"
#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {
namespace {

template <class T>
Array<int32_t> CopyChecked(CudaBackend& backend, IntView view, const IndexRule& rule) {
  const T* const values = static_cast<const T*>(view.data);
  const Array<int32_t> copy(backend, view.size);
  const int64_t low = rule.low, high = rule.high;
  const auto copy_and_test = [=, to = copy.data()] __device__(int64_t i) {
    to[i] = static_cast<int32_t>(values[i]);
    return values[i] < low || values[i] > high;
  };
  if (low <= std::numeric_limits<T>::min() && high >= std::numeric_limits<T>::max()) {
    ForEach(backend, view.size, copy_and_test);  // nothing to wait for
  } else if (const int64_t fault = FindFirst(backend, view.size, copy_and_test); fault >= 0) {
    FailOnIndex(rule, fault, backend.Download(values + fault, 1)[0]);
  }
  return copy;
}

}  // namespace

Array<int32_t> CudaBackend::CheckedIndices(IntView values, const IndexRule& rule) {
  if (values.type == IntType::kUint8) return CopyChecked<uint8_t>(*this, values, rule);
  if (values.type == IntType::kInt16) return CopyChecked<int16_t>(*this, values, rule);
  if (values.type == IntType::kInt32) return CopyChecked<int32_t>(*this, values, rule);
  return CopyChecked<int64_t>(*this, values, rule);
}

Array<int64_t> CudaBackend::CheckedRowSplits(const int64_t* row_splits, int64_t count,
                                             int64_t entries, const char* name) {
  const Array<int64_t> copy(*this, count);
  const int64_t fault = FindFirst(*this, count, [=, to = copy.data()] __device__(int64_t i) {
    const int64_t split = to[i] = row_splits[i];
    return (i == 0 ? split != 0 : split < row_splits[i - 1]) ||
           (i == count - 1 && split != entries);
  });
  if (count == 0 || fault >= 0) {
    RequireRowSplits(Download(row_splits, count).data(), count, entries, name);
  }
  return copy;
}

int64_t CudaBackend::CheckCoordinates(const Array<int32_t>& coordinates, const Stride& stride) {
  const int64_t columns = 1 + stride.size();
  const PerAxis<int32_t> steps(stride);
  const int32_t* const voxels = coordinates.data();
  // Two minima, which one wait fetches: of the faulty rows, and of the batch indices' complements.
  const Array<unsigned long long> least(*this, 2);
  const int64_t rows = coordinates.size() / columns;
  if (rows == 0) return 0;
  Fill(least.data(), 0xFF, 2 * sizeof(unsigned long long));
  ForEach(*this, rows, [=, least = least.data()] __device__(int64_t row) {
    const int32_t* const voxel = voxels + row * columns;
    if (!IsValidVoxel(voxel, steps)) atomicMin(least, static_cast<unsigned long long>(row));
    // An item's rows usually stand together, so few threads get to this atomic.
    if (row == 0 || voxel[0] > voxel[-columns]) {
      atomicMin(least + 1, ~static_cast<unsigned long long>(voxel[0]));
    }
  });
  const auto found = Download(least.data(), 2);
  if (const int64_t fault = found[0]; fault >= 0) {
    FailOnVoxel(fault, Download(voxels + fault * columns, columns).data(), stride);
  }
  return ~found[1] + 1;
}

}  // namespace tfsc::cuda
