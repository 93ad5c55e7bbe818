// The methods of a back end that are written once, over the loops of cc/core/anywhere.h.
#pragma once

#include "cc/core/backend.h"

namespace tfsc {

// `Device` is the back end itself. It compiles cc/core/any_backend/*.h in one file of its own.
template <class Device>
class AnyBackend : public Backend {
 public:
  // arrays.h
  void Reciprocals(FloatType type, const void* divisors, const int64_t* row_splits, int64_t count,
                   void* reciprocals) override;
  void GatherRows(const void* from, int64_t row_bytes, const Array<int32_t>& rows,
                  void* to) override;
  void WidenIndices(const Array<int32_t>& indices, int64_t* to) override;
  Array<int32_t> BatchIndices(const CoordinateSet& set) override;

  // checks.h
  Array<int32_t> CheckedIndices(IntView values, const IndexRule& rule) override;
  Array<int64_t> CheckedRowSplits(const int64_t* row_splits, int64_t count, int64_t entries,
                                  const char* name) override;
  int64_t CheckCoordinates(const Array<int32_t>& coordinates, const Stride& stride) override;

  // points.h
  Array<int32_t> Quantize(const Array<double>& positions, const Array<int32_t>& batch_index,
                          const std::vector<double>& voxel_size) override;
  void CornerWeights(const Array<double>& positions, const std::vector<double>& voxel_size,
                     const Stride& stride, FloatType type, void* weights) override;

  // curves.h
  void CurveCodes(const Curve& curve, const Array<int32_t>& cells, int64_t* codes) override;
  Array<int32_t> OrderAlong(const Curve& curve, const CoordinateSet& set) override;

  // box_iou.h, box_nms.h and points_in_boxes.h
  Array<Cuboid> CheckedBoxes(FloatType type, const void* values, int64_t rows, int64_t columns,
                             const char* name) override;
  void BoxIou(const BoxPairs& pairs, void* iou) override;
  void BoxIouBackward(const BoxPairs& pairs, const void* iou_gradient, bool of_b, int64_t columns,
                      void* gradient) override;
  Array<int32_t> SuppressBoxes(const Suppression& job) override;
  void FindBoxes(const Containment& job, int32_t* found) override;

 private:
  Device& self() { return static_cast<Device&>(*this); }
};

}  // namespace tfsc
