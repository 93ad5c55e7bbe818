#include "benchmarks/gpu/benchmark_parts.h"
#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {

KernelTimer::~KernelTimer() {
  backend_.observer = nullptr;
  for (void* event : events_) cudaEventDestroy(static_cast<cudaEvent_t>(event));
}

void KernelTimer::Before(const char* name) {
  names_.push_back(name);
  for (int i = 0; i < 2; ++i) {
    cudaEvent_t event;
    Check(cudaEventCreate(&event));
    events_.push_back(event);
  }
  Check(cudaEventRecord(static_cast<cudaEvent_t>(events_.end()[-2]), StreamOf(backend_)));
}

void KernelTimer::After() {
  Check(cudaEventRecord(static_cast<cudaEvent_t>(events_.back()), StreamOf(backend_)));
}

std::vector<std::pair<std::string, float>> KernelTimer::Times() const {
  Check(cudaStreamSynchronize(StreamOf(backend_)));
  std::vector<std::pair<std::string, float>> times;
  for (size_t i = 0; i < names_.size(); ++i) {
    float milliseconds;
    Check(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(events_[2 * i]),
                               static_cast<cudaEvent_t>(events_[2 * i + 1])));
    times.emplace_back(names_[i], milliseconds);
  }
  return times;
}

}  // namespace tfsc::cuda
