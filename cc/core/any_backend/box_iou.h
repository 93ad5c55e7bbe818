// Checking boxes, and their intersection over union.
#pragma once

#include "cc/core/any_backend.h"
#include "cc/core/anywhere.h"
#include "cc/core/box_geometry.h"
#include "cc/core/faults.h"

namespace tfsc {

template <class T, class Device>
Array<Cuboid> CuboidsOf(Device& device, const T* values, int64_t rows, int64_t columns,
                        const char* name) {
  const Array<Cuboid> cuboids(device, rows);
  const int64_t fault =
      FindFirst(device, rows, [=, to = cuboids.data()] TFSC_ON_DEVICE(int64_t row) {
        to[row] = boxes::CuboidOf(values + row * columns);
        return !boxes::IsValid(values + row * columns);
      });
  if (fault < 0) return cuboids;
  const std::vector<T> box = device.Download(values + fault * columns, kBoxColumns);
  FailOnBox(name, fault, {box.begin(), box.end()});
}

template <class Device>
Array<Cuboid> AnyBackend<Device>::CheckedBoxes(FloatType type, const void* values, int64_t rows,
                                               int64_t columns, const char* name) {
  return type == FloatType::kFloat64
             ? CuboidsOf(self(), static_cast<const double*>(values), rows, columns, name)
             : CuboidsOf(self(), static_cast<const float*>(values), rows, columns, name);
}

template <class T, class Device>
void FillIou(Device& device, const BoxPairs& pairs, void* iou) {
  const bool in_3d = pairs.in_3d, aligned = pairs.aligned;
  const int64_t width = aligned ? 1 : pairs.b.size();
  ForEach(device, pairs.a.size() * width,
          [=, a = pairs.a.data(), b = pairs.b.data()] TFSC_ON_DEVICE(int64_t i) {
            static_cast<T*>(iou)[i] = boxes::Iou(a[i / width], b[aligned ? i : i % width], in_3d);
          });
}

template <class Device>
void AnyBackend<Device>::BoxIou(const BoxPairs& pairs, void* iou) {
  (pairs.type == FloatType::kFloat64 ? FillIou<double, Device>
                                     : FillIou<float, Device>)(self(), pairs, iou);
}

template <class T, class Device>
void FillIouGradient(Device& device, const BoxPairs& pairs, const void* iou_gradient, bool of_b,
                     int64_t columns, void* gradient) {
  const bool in_3d = pairs.in_3d, aligned = pairs.aligned;
  const Array<Cuboid>&own = of_b ? pairs.b : pairs.a, &others = of_b ? pairs.a : pairs.b;
  const int64_t rows = own.size(), width = aligned ? 1 : others.size();
  ForEach(device, rows, [=, a = own.data(), b = others.data()] TFSC_ON_DEVICE(int64_t row) {
    double sums[kBoxColumns] = {};
    for (int64_t i = 0; i < width; ++i) {
      const T scale = static_cast<const T*>(iou_gradient)[of_b ? i * rows + row : row * width + i];
      if (scale != 0) boxes::AddIouGradient(a[row], b[aligned ? row : i], in_3d, scale, sums);
    }
    T* const to = static_cast<T*>(gradient) + row * columns;
    for (int c = 0; c < kBoxColumns; ++c) to[c] = sums[c];
    for (int64_t c = kBoxColumns; c < columns; ++c) to[c] = 0;
  });
}

template <class Device>
void AnyBackend<Device>::BoxIouBackward(const BoxPairs& pairs, const void* iou_gradient, bool of_b,
                                        int64_t columns, void* gradient) {
  (pairs.type == FloatType::kFloat64
       ? FillIouGradient<double, Device>
       : FillIouGradient<float, Device>)(self(), pairs, iou_gradient, of_b, columns, gradient);
}

}  // namespace tfsc
