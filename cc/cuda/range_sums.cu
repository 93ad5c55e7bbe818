// The sum of each range of an array. A warp takes one range.
#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {
namespace {

template <class T, class Sum>
void SumRangesOf(CudaBackend& backend, const void* values, const Array<int64_t>& row_splits,
                 void* sums) {
  ForEachWarp(backend, row_splits.size() - 1,
              [=, splits = row_splits.data()] __device__(int64_t row, int lane) {
                Sum sum = 0;
                for (int64_t i = splits[row] + lane; i < splits[row + 1]; i += kWarp) {
                  sum += static_cast<const T*>(values)[i];
                }
                sum = WarpSum(sum);
                if (lane == 0) static_cast<T*>(sums)[row] = sum;
              });
}

}  // namespace

void CudaBackend::SumRanges(NumberType type, const void* values, const Array<int64_t>& row_splits,
                            void* sums) {
  switch (type) {
    case NumberType::kInt32:
      return SumRangesOf<uint32_t, uint32_t>(*this, values, row_splits, sums);
    case NumberType::kInt64:
      return SumRangesOf<uint64_t, unsigned long long>(*this, values, row_splits, sums);
    case NumberType::kFloat32:
      return SumRangesOf<float, double>(*this, values, row_splits, sums);
    case NumberType::kFloat64:
      return SumRangesOf<double, double>(*this, values, row_splits, sums);
  }
}

}  // namespace tfsc::cuda
