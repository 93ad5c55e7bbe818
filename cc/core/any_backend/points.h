// From continuous positions to voxels.
#pragma once

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/faults.h"
#include "cc/core/voxels.h"

namespace tfsc {

template <class Device>
Array<int32_t> AnyBackend<Device>::Quantize(const Array<double>& positions,
                                            const Array<int32_t>& batch_index,
                                            const std::vector<double>& voxel_size) {
  const int64_t rank = voxel_size.size(), rows = positions.size() / rank;
  const PerAxis<double> sizes(voxel_size);
  const Array<int32_t> coordinates(*this, rows * (1 + rank));
  const double* const from = positions.data();
  const int32_t* const items = batch_index.data();
  const int64_t fault =
      FindFirst(self(), rows, [=, to = coordinates.data()] TFSC_ON_DEVICE(int64_t row) {
        int32_t* const voxel = to + row * (1 + rank);
        voxel[0] = items ? items[row] : 0;
        return !QuantizePoint(from + row * rank, sizes, voxel + 1);
      });
  if (fault >= 0) FailOnPosition(fault, Download(from + fault * rank, rank).data(), rank);
  return coordinates;
}

template <class Wide, class Device>
void FillCornerWeights(Device& device, const Array<double>& positions, const PerAxis<double>& sizes,
                       const PerAxis<int32_t>& stride, void* weights) {
  const int rank = sizes.rank;
  ForEach(device, positions.size() / rank,
          [=, from = positions.data()] TFSC_ON_DEVICE(int64_t row) {
            double corners[1 << kMaxRank];
            corners[0] = 1;
            for (int d = 0; d < rank; ++d) {
              const double fraction = CellFraction(from[row * rank + d], sizes[d], stride[d]);
              for (int corner = (1 << d) - 1; corner >= 0; --corner) {
                corners[2 * corner + 1] = corners[corner] * fraction;
                corners[2 * corner] = corners[corner] * (1 - fraction);
              }
            }
            for (int corner = 0; corner < 1 << rank; ++corner) {
              static_cast<Wide*>(weights)[(row << rank) + corner] = corners[corner];
            }
          });
}

template <class Device>
void AnyBackend<Device>::CornerWeights(const Array<double>& positions,
                                       const std::vector<double>& voxel_size, const Stride& stride,
                                       FloatType type, void* weights) {
  (type == FloatType::kFloat64
       ? FillCornerWeights<double, Device>
       : FillCornerWeights<float, Device>)(self(), positions, PerAxis<double>(voxel_size),
                                           PerAxis<int32_t>(stride), weights);
}

}  // namespace tfsc
