// Stands in for ops/stream.h. TensorFlow gives a plugged-in device no CUDA stream, and does not
// make it the current one.
#pragma once

#include <cuda_runtime.h>

#include "tensorflow/core/framework/op_kernel.h"

namespace tfsc::ops {

inline void* StreamOf(tensorflow::OpKernelContext* context) {
  cudaSetDevice(context->device()->tensorflow_accelerator_device_info()->gpu_id);
  return context->op_device_context()->stream();
}

}  // namespace tfsc::ops
