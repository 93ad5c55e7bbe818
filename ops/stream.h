// The CUDA stream of an op. The emulated GPU has a header of its own in place of this one.
#pragma once

#include <stdexcept>

#include "tensorflow/core/framework/op_kernel.h"
#include "xla/stream_executor/stream.h"

namespace tfsc::ops {

// TensorFlow makes the op's GPU the current one before it runs the op.
inline void* StreamOf(tensorflow::OpKernelContext* context) {
  const tensorflow::DeviceContext* device = context->op_device_context();
  if (!device || !device->stream()) throw std::runtime_error("TensorFlow gave no GPU stream.");
  return device->stream()->platform_specific_handle().stream;
}

}  // namespace tfsc::ops
