// The back ends, on TensorFlow's allocators, threads and streams. Each run of an op makes one.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "cc/cpu/backend.h"
#include "ops/allocator.h"
#include "ops/call.h"
#include "tensorflow/core/util/work_sharder.h"

#ifdef TFSC_CUDA
#include "cc/cuda/backend.h"
#include "ops/stream.h"
#include "tensorflow/core/platform/tensor_float_32_utils.h"
#endif

namespace tfsc::ops {

class IntraOpPool final : public cpu::QueuedPool {
 public:
  explicit IntraOpPool(tf::OpKernelContext* context)
      : pool_(context->device()->tensorflow_cpu_worker_threads()),
        threads_(std::max(1, std::min(pool_->num_threads, tf::GetPerThreadMaxParallelism()))) {}

  int threads() const override { return threads_; }
  void Schedule(std::function<void()> work) override { pool_->workers->Schedule(std::move(work)); }

 private:
  const tf::DeviceBase::CpuWorkerThreads* pool_;
  int threads_;
};

struct CpuDevice {
  explicit CpuDevice(tf::OpKernelContext* context) : allocator(context), pool(context) {}

  TensorFlowAllocator allocator;
  IntraOpPool pool;
  cpu::CpuBackend backend{allocator, pool};
};

#ifdef TFSC_CUDA
struct GpuDevice {
  explicit GpuDevice(tf::OpKernelContext* context)
      : allocator(context), backend(allocator, StreamOf(context), AllowsTf32()) {}

  // NVIDIA's own libraries obey this variable, whatever the framework says.
  static bool AllowsTf32() {
    static const char* const override = std::getenv("NVIDIA_TF32_OVERRIDE");
    return tf::tensor_float_32_execution_enabled() && !(override && *override == '0');
  }

  TensorFlowAllocator allocator;
  cuda::CudaBackend backend;
};
#endif

}  // namespace tfsc::ops
