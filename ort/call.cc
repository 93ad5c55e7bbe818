#include "ort/call.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tfsc::ort {
namespace {

[[noreturn]] void Refuse(const char* name, const char* fault) {
  throw std::invalid_argument(std::string(name) + ": " + fault);
}

}  // namespace

void* NodeOutput::Allocate(ElementType type, const operations::Shape& shape) const {
  operations::BytesOf(type, shape);  // refuses a size that no memory has
  Value* value;
  void* data;
  Check(KernelContext_GetOutput(api_, context_, index_, shape.data(), shape.size(), &value));
  Check(GetTensorMutableData(api_, value, &data));
  return data;
}

void NodeOutput::Share(Backend& backend, ElementType type, const operations::Shape& shape,
                       const std::shared_ptr<void>& block) const {
  if (type != ElementType::kInt32) return Output::Share(backend, type, shape, block);
  std::copy_n(static_cast<const int32_t*>(block.get()), Input{"", type, shape}.size(),
              static_cast<int64_t*>(Allocate(ElementType::kInt64, shape)));
}

Input Call::Next(const char* name) {
  const Value* value;
  TypeAndShape* described;
  Check(KernelContext_GetInput(api_, context_, next_++, &value));
  if (!value) Refuse(name, "is missing.");
  Check(GetTensorTypeAndShape(api_, value, &described));
  const std::shared_ptr<TypeAndShape> held(
      described, [this](TypeAndShape* each) { ReleaseTensorTypeAndShapeInfo(api_, each); });
  DataType type;
  size_t rank;
  void* data;
  Check(GetTensorElementType(api_, described, &type));
  Check(GetDimensionsCount(api_, described, &rank));
  operations::Shape shape(rank);
  Check(GetDimensions(api_, described, shape.data(), rank));
  Check(GetTensorMutableData(api_, value, &data));
  // The runtime has held each type to the op's definition.
  return {name,
          type == kFloat    ? ElementType::kFloat32
          : type == kDouble ? ElementType::kFloat64
          : type == kInt8   ? ElementType::kInt8
                            : ElementType::kInt64,
          shape, data};
}

int64_t AsInteger(const Input& input) {
  if (input.size() != 1) Refuse(input.name, "expected one integer.");
  return *static_cast<const int64_t*>(input.data);
}

double Call::NextNumber(const char* name) {
  const Input input = Next(name);
  if (input.size() != 1) Refuse(name, "expected one number.");
  return input.type == ElementType::kFloat64 ? *static_cast<const double*>(input.data)
                                             : *static_cast<const float*>(input.data);
}

operations::Stride AsStride(const Input& input) {
  const auto *const first = static_cast<const int64_t*>(input.data), *const end =
                                                                         first + input.size();
  const auto is_bad = [](int64_t step) { return step < 1 || step > kInt32Max; };
  if (input.size() < 2 || input.size() > 1 + kMaxRank || std::any_of(first, end, is_bad)) {
    Refuse("tensor_stride", "expected a 1, and then a positive int32 for each of 1 to 7 axes.");
  }
  return {first + 1, end};
}

}  // namespace tfsc::ort
