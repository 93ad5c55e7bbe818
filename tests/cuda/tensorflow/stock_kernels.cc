// TensorFlow's own ops on the emulated device. Each of its GPU kernels is registered again, with
// the same types and the same arguments in host memory, so that placement and copies are those of a
// real GPU. The op's CPU kernel then does the work.
#include <cstring>
#include <memory>
#include <regex>

#include "emulator.h"
#include "ops/stream.h"
#include "tensorflow/core/framework/kernel_def.pb.h"
#include "xla/stream_executor/platform_manager.h"

namespace emulator {
namespace {

namespace tf = ::tensorflow;

// The GPU kernels of these ops launch nothing, and many of them are asynchronous, so they stay.
const char* const kKept =
    "_(?!Fused).*|Copy.*|For|.*(Const|If)|.*(Tfsc|Xla|Nccl|Collective|"
    "Switch|Merge|Enter|Exit|NextIteration|LoopCond|ControlTrigger|While|Case|Call|PyFunc|"
    "SymbolicGradient|Iterator|Dataset|Optional|Stack|VarHandle|ReadVariable|"
    "NoOp|Placeholder|Identity).*";

bool HasPlainData(const tf::Tensor& tensor) {
  return tf::DataTypeCanUseMemcpy(tensor.dtype()) && tensor.NumElements() > 0 && tensor.data();
}

class CpuKernelInPlace final : public tf::OpKernel {
 public:
  explicit CpuKernelInPlace(tf::OpKernelConstruction* context) : OpKernel(context) {
    std::shared_ptr<const tf::NodeProperties> node;
    OP_REQUIRES_OK(context,
                   tf::NodeProperties::CreateFromNodeDef(def(), tf::OpRegistry::Global(), &node));
    tf::OpKernel* kernel;
    OP_REQUIRES_OK(
        context, tf::CreateOpKernel(tf::DEVICE_CPU, context->device(), tf::cpu_allocator(),
                                    context->function_library(), context->resource_manager(), node,
                                    context->graph_def_version(), &kernel));
    cpu_kernel_.reset(kernel);
  }

  void Compute(tf::OpKernelContext* context) override {
    int device;
    tfsc::ops::StreamOf(context);
    cudaGetDevice(&device);
    bool reads_device_memory = false;
    for (int i = 0; i < context->num_inputs(); ++i) {
      if (context->input_is_ref(i) || !context->has_input(i)) continue;
      if (!HasPlainData(context->input(i))) continue;
      const int wanted = input_memory_types()[i] == tf::DEVICE_MEMORY ? device : kHost;
      OP_REQUIRES(context, DeviceOf(context->input(i).data(), 1) == wanted,
                  absl::InternalError(absl::StrCat("Input ", i, " is in the wrong memory.")));
      reads_device_memory |= wanted != kHost;
    }
    emulator_counts.stock_ops += reads_device_memory;
    const Access access(device);
    cpu_kernel_->Compute(context);
    for (int i = 0; i < context->num_outputs() && context->status().ok(); ++i) {
      if (tf::IsRefType(output_type(i)) || output_memory_types()[i] != tf::DEVICE_MEMORY) continue;
      if (tf::Tensor* output = context->mutable_output(i)) MoveToDevice(context, *output);
    }
  }

 private:
  // Some CPU kernels, such as ScatterNd, ask for host memory themselves.
  static void MoveToDevice(tf::OpKernelContext* context, tf::Tensor& output) {
    if (!HasPlainData(output) || DeviceOf(output.data(), 1) != kHost) return;
    tf::Tensor moved;
    OP_REQUIRES_OK(context, context->allocate_temp(output.dtype(), output.shape(), &moved));
    std::memcpy(moved.data(), output.data(), output.TotalBytes());
    output = moved;
  }

  std::unique_ptr<tf::OpKernel> cpu_kernel_;
};

}  // namespace
}  // namespace emulator

extern "C" void TF_InitKernel() {
  namespace tf = ::tensorflow;
  // Or tf.config.experimental.get_device_details would fail until the first op has run.
  if (const auto platform = stream_executor::PlatformManager::PlatformWithName("EMULATED");
      platform.ok()) {
    for (int i = 0; i < (*platform)->VisibleDeviceCount(); ++i) {
      (*platform)->ExecutorForDevice(i).IgnoreError();
    }
  }

  const std::regex kept(emulator::kKept);
  const tf::KernelList registered = tf::GetAllRegisteredKernels();
  for (const tf::KernelDef& real : registered.kernel()) {
    if (real.device_type() != tf::DEVICE_GPU || real.priority() != 0 || !real.label().empty() ||
        std::regex_match(real.op(), kept)) {
      continue;
    }
    auto* const preferred = new tf::KernelDef(real);  // the registrar deletes it
    preferred->set_priority(1);
    tf::kernel_factory::OpKernelRegistrar(preferred, "CpuKernelInPlace",
                                          [](tf::OpKernelConstruction* context) -> tf::OpKernel* {
                                            return new emulator::CpuKernelInPlace(context);
                                          });
  }
}
