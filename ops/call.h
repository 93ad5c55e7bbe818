// One run of an op: unpacks its inputs for an operation, and takes the results. Everything throws.
#pragma once

#include <memory>
#include <vector>

#include "cc/operations.h"
#include "ops/handle.h"
#include "ops/status.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tfsc::ops {

using operations::Input;

class OpOutput final : public operations::Output {
 public:
  OpOutput(tf::OpKernelContext* context, int index) : context_(context), index_(index) {}

  void* Allocate(operations::ElementType type, const operations::Shape& shape) const override;
  void* AllocateOver(const Input& input) const override;
  void Repeat(Backend& backend, const Input& input) const override;
  void Share(Backend& backend, operations::ElementType type, const operations::Shape& shape,
             const std::shared_ptr<void>& block) const override;

  // What the op's definition says.
  operations::ElementType type() const;

 private:
  void RequireType(operations::ElementType given) const;

  tf::OpKernelContext* context_;
  int index_;
};

class Call {
 public:
  Call(tf::OpKernelContext* context, Backend& backend) : backend(backend), context_(context) {}

  Backend& backend;

  // Errors call an input by its name, or else by `label`.
  Input In(const char* name, const char* label = nullptr) const;
  std::vector<Input> InList(const char* name, const char* label = nullptr) const;
  // These three must be in host memory.
  int64_t HostScalar(const char* name) const;
  double HostNumber(const char* name) const;
  std::vector<double> HostVector(const char* name) const;

  template <class T>
  T& Get(const char* name) const {
    return *GetList<T>(name)[0];
  }

  // What a list of handles holds.
  template <class T>
  std::vector<T*> GetList(const char* name) const {
    std::vector<T*> values;
    for (auto [next, end] = Range(name); next < end; ++next) {
      const tf::Tensor& tensor = context_->input(next);
      const Handle<T>* handle =
          tensor.dims() == 0 ? tensor.scalar<tf::Variant>()().get<Handle<T>>() : nullptr;
      if (!handle || !handle->value) {
        Refuse(name, ": expected a scalar that holds a ", HandleName<T>(), ".");
      }
      values.push_back(handle->value.get());
    }
    return values;
  }

  OpOutput Out(int index) const { return {context_, index}; }
  void Forward(int index, const char* input) const;

  template <class T>
  void OutScalar(int index, T value) const {
    HostOutput(index).scalar<T>()() = std::move(value);
  }

  template <class T>
  void OutHandle(int index, std::shared_ptr<T> value) const {
    OutScalar<tf::Variant>(index, Handle<T>{std::move(value)});
  }

 private:
  std::pair<int, int> Range(const char* name) const;
  Input Unpack(int index, const char* name) const;
  const tf::Tensor& WithRank(const char* name, int rank) const;
  tf::Tensor& HostOutput(int index) const;

  tf::OpKernelContext* context_;
};

}  // namespace tfsc::ops
