// The sum of each range of an array.
#include "cc/cpu/backend.h"

namespace tfsc::cpu {
namespace {

template <class T, class Sum>
void SumRangesOf(CpuBackend& backend, const void* values, const Array<int64_t>& splits,
                 void* sums) {
  backend.ForRanges(splits.size() - 1, kLightRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      Sum sum = 0;
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i)
        sum += static_cast<const T*>(values)[i];
      static_cast<T*>(sums)[row] = sum;
    }
  });
}

}  // namespace

void CpuBackend::SumRanges(NumberType type, const void* values, const Array<int64_t>& row_splits,
                           void* sums) {
  switch (type) {
    case NumberType::kInt32:
      return SumRangesOf<uint32_t, uint32_t>(*this, values, row_splits, sums);
    case NumberType::kInt64:
      return SumRangesOf<uint64_t, uint64_t>(*this, values, row_splits, sums);
    case NumberType::kFloat32:
      return SumRangesOf<float, double>(*this, values, row_splits, sums);
    case NumberType::kFloat64:
      return SumRangesOf<double, double>(*this, values, row_splits, sums);
  }
}

}  // namespace tfsc::cpu
