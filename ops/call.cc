#include "ops/call.h"

#include "ops/allocator.h"

namespace tfsc::ops {
namespace {

using operations::ElementType;

ElementType ElementTypeOf(tf::DataType dtype) {
  static constexpr std::pair<tf::DataType, ElementType> kTypes[] = {
      {tf::DT_FLOAT, ElementType::kFloat32},     {tf::DT_DOUBLE, ElementType::kFloat64},
      {tf::DT_BFLOAT16, ElementType::kBfloat16}, {tf::DT_HALF, ElementType::kFloat16},
      {tf::DT_INT8, ElementType::kInt8},         {tf::DT_UINT8, ElementType::kUint8},
      {tf::DT_INT16, ElementType::kInt16},       {tf::DT_UINT16, ElementType::kUint16},
      {tf::DT_INT32, ElementType::kInt32},       {tf::DT_UINT32, ElementType::kUint32},
      {tf::DT_INT64, ElementType::kInt64},       {tf::DT_UINT64, ElementType::kUint64}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == dtype) return ours;
  }
  Refuse("No operation takes tensors of ", tf::DataTypeString(dtype), ".");
}

tf::TensorShape ToShape(const operations::Shape& sizes) {
  tf::TensorShape shape;
  Check(tf::TensorShape::BuildTensorShape(sizes, &shape));
  return shape;
}

}  // namespace

ElementType OpOutput::type() const {
  return ElementTypeOf(context_->expected_output_dtype(index_));
}

// Only the attr W can disagree with the type that an operation gives.
void OpOutput::RequireType(ElementType given) const {
  if (given != type()) Refuse("W: must be double for double features, and float for all others.");
}

void* OpOutput::Allocate(ElementType given, const operations::Shape& sizes) const {
  RequireType(given);
  const tf::TensorShape shape = ToShape(sizes);
  if (shape.num_elements() > kMostValues) throw std::bad_alloc();
  const tf::AllocatorAttributes wanted = context_->output_alloc_attr(index_);
  tf::Allocator* const pool =
      PoolInPlaceOf(context_->device()->GetAllocator(wanted), BytesOf(given, sizes));
  if (pool && wanted.scope_id == 0) {
    const tf::Tensor pooled(pool, context_->expected_output_dtype(index_), shape);
    if (!pooled.IsInitialized()) throw std::bad_alloc();
    context_->set_output(index_, pooled);
    return pooled.data();
  }
  tf::Tensor* tensor;
  Check(context_->allocate_output(index_, shape, &tensor));
  return tensor->data();
}

void* OpOutput::AllocateOver(const Input& input) const {
  tf::Tensor* tensor;
  const tf::TensorShape& shape = context_->input(input.source).shape();
  return context_->forward_input_to_output_with_shape(input.source, index_, shape, &tensor)
             ? tensor->data()
             : Allocate(input.type, input.shape);
}

void OpOutput::Repeat(Backend&, const Input& input) const {
  RequireType(input.type);
  context_->set_output(index_, context_->input(input.source));
}

void OpOutput::Share(Backend& backend, ElementType given, const operations::Shape& shape,
                     const std::shared_ptr<void>& block) const {
  const auto* held = std::get_deleter<HeldBytes>(block);  // null if empty, or decoded from a file
  if (!held) return Output::Share(backend, given, shape, block);
  RequireType(given);
  tf::Tensor view;
  Check(view.BitcastFrom(held->tensor.Slice(0, BytesOf(given, shape)),
                         context_->expected_output_dtype(index_), ToShape(shape)));
  context_->set_output(index_, view);
}

std::pair<int, int> Call::Range(const char* name) const {
  int first, end;
  Check(context_->op_kernel().InputRange(name, &first, &end));
  return {first, end};
}

Input Call::Unpack(int index, const char* name) const {
  const tf::Tensor& tensor = context_->input(index);
  const auto sizes = tensor.shape().dim_sizes();
  return {name, ElementTypeOf(tensor.dtype()), {sizes.begin(), sizes.end()}, tensor.data(), index};
}

Input Call::In(const char* name, const char* label) const {
  return Unpack(Range(name).first, label ? label : name);
}

std::vector<Input> Call::InList(const char* name, const char* label) const {
  std::vector<Input> inputs;
  for (auto [next, end] = Range(name); next < end; ++next) {
    inputs.push_back(Unpack(next, label ? label : name));
  }
  return inputs;
}

const tf::Tensor& Call::WithRank(const char* name, int rank) const {
  const tf::Tensor& tensor = context_->input(Range(name).first);
  if (tensor.dims() == rank) return tensor;
  Refuse(name, ": expected rank ", rank, ", but got shape ", tensor.shape().DebugString(), ".");
}

int64_t Call::HostScalar(const char* name) const { return WithRank(name, 0).scalar<int64_t>()(); }

double Call::HostNumber(const char* name) const { return WithRank(name, 0).scalar<double>()(); }

std::vector<double> Call::HostVector(const char* name) const {
  const auto values = WithRank(name, 1).flat<double>();
  return {values.data(), values.data() + values.size()};
}

void Call::Forward(int index, const char* input) const {
  context_->set_output(index, context_->input(Range(input).first));
}

tf::Tensor& Call::HostOutput(int index) const {
  tf::AllocatorAttributes on_host;
  on_host.set_on_host(true);
  tf::Tensor* tensor;
  Check(context_->allocate_output(index, {}, &tensor, on_host));
  return *tensor;
}

}  // namespace tfsc::ops
