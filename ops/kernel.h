// The one OpKernel template. An op is a struct whose members are its attrs, with a Run method.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "ops/device.h"
#include "tensorflow/core/framework/op.h"

namespace tfsc::ops {

using operations::Offsets;
using operations::Stride;

// The base of every op. Attrs can be read only while the op's members are being initialised.
struct Op {
  tf::OpKernelConstruction* construction;

  template <class T>
  T Attr(const char* name) const {
    T value{};
    Check(construction->GetAttr(name, &value));
    return value;
  }

  // For a string attr. The op's definition allows only these.
  template <class T>
  T Choice(const char* name, const std::map<std::string, T>& options) const {
    return options.at(Attr<std::string>(name));
  }
};

template <class Device, class SomeOp>
class Kernel final : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction) : tf::OpKernel(construction) {
    OP_REQUIRES_OK(construction, Guard([&] { op_.emplace(SomeOp{construction}); }));
  }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, Guard([&] {
                     Device device(context);
                     op_->Run(Call(context, device.backend));
                   }));
  }

 private:
  std::optional<SomeOp> op_;
};

#ifdef TFSC_CUDA
#define TFSC_REGISTER_GPU_KERNEL(name, on_host, ...) \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_GPU) on_host, Kernel<GpuDevice, __VA_ARGS__>)
#else
#define TFSC_REGISTER_GPU_KERNEL(...) static_assert(true)
#endif

// Types are chosen at run time, so one registration for each device serves all that the op's
// definition allows. `on_host` marks the sizes that the op reads or writes itself.
#define TFSC_REGISTER_KERNEL_WITH(name, on_host, ...)                                         \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), Kernel<CpuDevice, __VA_ARGS__>); \
  TFSC_REGISTER_GPU_KERNEL(name, on_host, __VA_ARGS__)
#define TFSC_REGISTER_KERNEL(name, ...) TFSC_REGISTER_KERNEL_WITH(name, , __VA_ARGS__)

// The types of features, and the wide type that filters, scales and statistics have with them.
#define TFSC_FLOAT_ATTRS Attr("T: {half, bfloat16, float, double}").Attr("W: {float, double}")

}  // namespace tfsc::ops
