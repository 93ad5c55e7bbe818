// The tiny cases. Their values are made and compared on the device.
#include "cc/cuda/gemm/self_check.cuh"

#include <string>

#include "cc/cuda/attention.cuh"
#include "cc/cuda/convolution.cuh"
#include "cc/cuda/device.cuh"
#include "cc/cuda/gemm/fragments.cuh"

namespace tfsc::cuda {
namespace {

// -1, 0 or 1, with no pattern. Every type holds their short sums exactly.
__device__ int Sample(int64_t i) {
  const uint32_t mixed = uint32_t(i + 1) * 2654435761u;
  return int((mixed ^ mixed >> 15) * 2246822519u >> 16) % 3 - 1;
}

// Samples from the `first`th on.
template <class T>
Array<T> Samples(CudaBackend& backend, int64_t first, int64_t count) {
  const Array<T> values(backend, count);
  ForEach(backend, count,
          [=, to = values.data()] __device__(int64_t i) { to[i] = T(float(Sample(first + i))); });
  return values;
}

constexpr int kRows = 40, kOtherSamples = 1 << 20;

// The row that another one reads through an element, or -1.
__device__ int InputOf(int element, int row) {
  return (row + element) % 4 == 0 ? -1 : (7 * row + element) % kRows;
}

// Deep enough for two blocks to share the tile.
template <class T>
bool ConvolutionIsRight(CudaBackend& backend, FloatType type, int width) {
  constexpr int kVolume = 5, kDepth = 10 * kPieceBytes / sizeof(T);
  const Array<int32_t> inputs(backend, kVolume * kTileRows), rows(backend, kTileRows);
  const Array<int32_t> active(backend, kVolume), count(backend, 1);
  ForEach(backend, inputs.size(),
          [inputs = inputs.data(), rows = rows.data(), active = active.data(),
           count = count.data()] __device__(int64_t i) {
            inputs[i] = i % kTileRows < kRows ? InputOf(i / kTileRows, i % kTileRows) : -1;
            if (i < kTileRows) rows[i] = i < kRows ? i : -1;
            if (i < kVolume) active[i] = i;
            if (i == 0) *count = kVolume;
          });
  const Plan plan({rows, inputs, {}, active, count, {}, {}}, kVolume, kRows, kRows);
  const Array<T> features = Samples<T>(backend, 0, kRows * kDepth), output(backend, kRows * width);
  const Array<float> filter = Samples<float>(backend, kOtherSamples, kVolume * kDepth * width);
  backend.Convolve({&plan, false, type, kVolume, kDepth, width, 1, features.data(), filter.data()},
                   output.data());
  return FindFirst(backend, output.size(), [=, got = output.data()] __device__(int64_t at) {
           int sum = 0;
           for (int i = 0; i < kVolume * kDepth; ++i) {
             const int input = InputOf(i / kDepth, at / width);
             if (input < 0) continue;
             sum += Sample(input * kDepth + i % kDepth) *
                    Sample(kOtherSamples + i * width + at % width);
           }
           return float(got[at]) != float(T(float(sum)));
         }) < 0;
}

// Each row reads itself. There are enough for every warp to have some.
template <class T>
bool FilterGradientIsRight(CudaBackend& backend, FloatType type, int width) {
  constexpr int kPairs = 140;
  const auto plan = backend.IdentityPlan(kPairs);
  const Array<T> values = Samples<T>(backend, 0, 2 * kPairs * width);
  const Array<float> gradient(backend, width * width);
  backend.FilterGradient({plan.get(), false, type, 1, width, width, 1, values.data()},
                         values.data() + kPairs * width, gradient.data());
  return FindFirst(backend, gradient.size(), [=, got = gradient.data()] __device__(int64_t at) {
           int sum = 0;
           for (int row = 0; row < kPairs; ++row) {
             sum += Sample(row * width + at / width) * Sample((kPairs + row) * width + at % width);
           }
           return got[at] != sum;
         }) < 0;
}

// Against the plain kernels, over a segment and a short one that borrows from it.
template <class T>
bool AttentionIsRight(CudaBackend& backend, FloatType type, int width) {
  constexpr int kPlaces = 80;
  constexpr float kMostError = 0.03;  // most results are about 0.2
  const int64_t size = kPlaces * width;
  const Array<Span> spans = backend.Upload(std::vector<Span>{{0, 0, 70}, {10, 70, kPlaces}});
  const Array<T> given = Samples<T>(backend, 0, 4 * size), results(backend, 8 * size);
  const Array<float> log_sums(backend, kPlaces);
  const Attention job{spans.data(),        2, nullptr, kPlaces, type, 1, width, given.data(),
                      1 / std::sqrt(width)};
  for (const bool plainly : {false, true}) {
    T* const output = results.data() + plainly * 4 * size;
    (plainly ? AttendPlainly : AttendByTiles)(backend, job, output, log_sums.data());
    (plainly ? AttendBackwardPlainly : AttendBackwardByTiles)(
        backend, job, {output, log_sums.data(), given.data() + 3 * size, output + size});
  }
  return FindFirst(backend, 4 * size, [=, got = results.data()] __device__(int64_t at) {
           return !(fabsf(float(got[at]) - float(got[4 * size + at])) <= kMostError);
         }) < 0;
}

}  // namespace

void CheckAtFirstUse(CudaBackend& backend, Family family, FloatType type, int width) {
  // The widths of one family differ in their number of whole 32 channels, which is at most 4.
  const uint64_t bit = uint64_t{1} << ((int(family) * 3 + int(type)) * 5 + width / 32);
  std::atomic<uint64_t>& proved = backend.device().proved_kernels;
  thread_local bool checking = false;
  if (proved & bit || checking) return;
  checking = true;
  const std::shared_ptr<void> done(nullptr, [](void*) { checking = false; });
  bool right = false;
  WithTileType(type, [&](auto zero) {
    using T = decltype(zero);
    constexpr std::array kChecks{ConvolutionIsRight<T>, FilterGradientIsRight<T>,
                                 AttentionIsRight<T>};
    right = kChecks[int(family)](backend, type, width);
  });
  if (!right) {
    constexpr const char* kFamilies[] = {"convolution", "filter gradient", "attention"};
    constexpr const char* kTypes[] = {"float16", "bfloat16", "TF32"};
    throw std::runtime_error(
        std::string("CUDA: tf_sparseconv's ") + kFamilies[int(family)] + " in " +
        kTypes[int(type)] + ", with tiles of " + std::to_string(width) +
        ", gave a wrong result in its self-check on the " + DescribeGpu(backend.place().device) +
        ". Please report this. To do without tensor cores, use float32 and set "
        "NVIDIA_TF32_OVERRIDE=0.");
  }
  proved |= bit;
}

}  // namespace tfsc::cuda
