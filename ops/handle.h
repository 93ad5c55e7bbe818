// Managers, maps, point clouds and segments travel through a graph as scalar variant tensors.
#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "cc/operations.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace tfsc::ops {

template <class T>
constexpr const char* HandleName() {
  return std::is_same_v<T, Manager>    ? "tfsc::Manager"
         : std::is_same_v<T, Map>      ? "tfsc::Map"
         : std::is_same_v<T, Segments> ? "tfsc::Segments"
                                       : "tfsc::PointCloud";
}

// Copies share the value. A handle with none is the "zero" that autodiff asks for.
template <class T>
struct Handle {
  std::shared_ptr<T> value;

  std::string TypeName() const { return HandleName<T>(); }
  std::string DebugString() const { return TypeName(); }
  void Encode(::tensorflow::VariantTensorData* data) const;
  bool Decode(const ::tensorflow::VariantTensorData& data);
};

extern template struct Handle<Manager>;
extern template struct Handle<Map>;
extern template struct Handle<PointCloud>;
extern template struct Handle<Segments>;

}  // namespace tfsc::ops
