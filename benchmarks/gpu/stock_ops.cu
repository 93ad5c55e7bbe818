#include <cmath>

#include "benchmarks/gpu/benchmark_parts.h"
#include "cc/cuda/launch.cuh"
#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {
namespace {

template <class T>
void ReluGradientAs(T, CudaBackend& backend, const void* gradient, const void* output, int64_t size,
                    void* result) {
  ForEach(backend, size / 4, [=] __device__(int64_t pack) {
    auto g = Load<4>(static_cast<const T*>(gradient) + 4 * pack);
    const auto y = Load<4>(static_cast<const T*>(output) + 4 * pack);
    for (int i = 0; i < 4; ++i) g[i] = y[i] > 0 ? g[i] : 0;
    Store(g, static_cast<T*>(result) + 4 * pack);
  });
}

template <class T>
void CrossEntropyGradientAs(T, CudaBackend& backend, const void* logits, const void* labels,
                            int64_t rows, int64_t classes, float scale, void* result) {
  using Wide = WideOf<T>;
  ForEach(backend, rows, [=] __device__(int64_t row) {
    const T* const x = static_cast<const T*>(logits) + row * classes;
    const int32_t label = static_cast<const int32_t*>(labels)[row];
    Wide largest = Wide(x[0]), total = 0;
    for (int c = 1; c < classes; ++c) largest = std::max(largest, Wide(x[c]));
    for (int c = 0; c < classes; ++c) total += std::exp(Wide(x[c]) - largest);
    for (int c = 0; c < classes; ++c) {
      const Wide probability = std::exp(Wide(x[c]) - largest) / total;
      static_cast<T*>(result)[row * classes + c] = T(scale * (probability - (c == label)));
    }
  });
}

}  // namespace

void CopyColumns(CudaBackend& backend, const void* from, int64_t from_pitch, int64_t rows,
                 int64_t width, void* to, int64_t to_pitch) {
  using Piece = Pack<uint32_t, 4>;
  ForEachCell(backend, rows, width, sizeof(Piece), [=] __device__(int64_t row, int64_t byte) {
    *reinterpret_cast<Piece*>(static_cast<char*>(to) + row * to_pitch + byte) =
        *reinterpret_cast<const Piece*>(static_cast<const char*>(from) + row * from_pitch + byte);
  });
}

void ReluGradient(CudaBackend& backend, FloatType type, const void* gradient, const void* output,
                  int64_t size, void* result) {
  WithType(type, [&](auto zero) { ReluGradientAs(zero, backend, gradient, output, size, result); });
}

void CrossEntropyGradient(CudaBackend& backend, FloatType type, const void* logits,
                          const void* labels, int64_t rows, int64_t classes, float scale,
                          void* result) {
  WithType(type, [&](auto zero) {
    CrossEntropyGradientAs(zero, backend, logits, labels, rows, classes, scale, result);
  });
}

void Blend(CudaBackend& backend, void* values, float keep, const void* others, float take,
           int64_t size) {
  ForEach(backend, size / 4, [=] __device__(int64_t pack) {
    auto own = Load<4>(static_cast<const float*>(values) + 4 * pack);
    const auto other = Load<4>(static_cast<const float*>(others) + 4 * pack);
    for (int i = 0; i < 4; ++i) own[i] = keep * own[i] + take * other[i];
    Store(own, static_cast<float*>(values) + 4 * pack);
  });
}

}  // namespace tfsc::cuda
