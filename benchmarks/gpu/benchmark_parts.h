// What a benchmark of a whole network needs beside a back end. This header needs no CUDA toolkit.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cc/cuda/backend.h"

namespace tfsc::cuda {

// stock_ops.cu: stand-ins for TensorFlow's own ops. Arrays are aligned, and sizes multiples of
// four.

// Sizes are in bytes, and multiples of 16.
void CopyColumns(CudaBackend& backend, const void* from, int64_t from_pitch, int64_t rows,
                 int64_t width, void* to, int64_t to_pitch);
void ReluGradient(CudaBackend& backend, FloatType type, const void* gradient, const void* output,
                  int64_t size, void* result);
// `scale` times the gradient of each row's cross-entropy. Labels are int32.
void CrossEntropyGradient(CudaBackend& backend, FloatType type, const void* logits,
                          const void* labels, int64_t rows, int64_t classes, float scale,
                          void* result);
// values = keep * values + take * others, in float32.
void Blend(CudaBackend& backend, void* values, float keep, const void* others, float take,
           int64_t size);

// kernel_timer.cu

// Times each launch of a back end with CUDA's events, for as long as it lives.
class KernelTimer final : public LaunchObserver {
 public:
  explicit KernelTimer(CudaBackend& backend) : backend_(backend) { backend.observer = this; }
  KernelTimer(const KernelTimer&) = delete;
  ~KernelTimer() override;

  void Before(const char* name) override;
  void After() override;
  // Each launch's name and milliseconds. Waits for the stream.
  std::vector<std::pair<std::string, float>> Times() const;

 private:
  CudaBackend& backend_;
  std::vector<std::string> names_;
  std::vector<void*> events_;  // two for each name
};

}  // namespace tfsc::cuda
