// Batch normalisation. Sums over rows are taken by fixed blocks, which are then added in float64.
#include "cc/cuda/launch.cuh"
#include "cc/cuda/normalization.cuh"

namespace tfsc::cuda {
namespace {

struct Blocking {
  __device__ int64_t Begin(int64_t block) const { return block * rows_per_block; }
  __device__ int64_t End(int64_t block) const { return std::min(rows, Begin(block + 1)); }

  int64_t rows, channels, rows_per_block, row_blocks;
  int width;  // threads across a block's channels; a power of two
};

// A block's rows, of which one thread takes every `step`th from `first` on.
struct Share {
  int64_t begin, end, first, step, channel;
};

// Each channel's K sums over one block.
template <class Wide, int N, int K>
struct Sums {
  __device__ Pack<Wide, N>& operator[](int k) { return packs[k]; }
  Pack<Wide, N> packs[K];
};

// `parts` is [channels, K, row blocks].
template <class Wide, int N, int K, class Sum>
__global__ void __launch_bounds__(kThreads) SumBlocks(Blocking shape, Sum sum, Wide* parts) {
  const int thread = threadIdx.x;
  const int64_t block = blockIdx.x % shape.row_blocks, begin = shape.Begin(block);
  const int64_t channel = (blockIdx.x / shape.row_blocks * shape.width + thread % shape.width) * N;
  Sums<Wide, N, K> own{};
  if (channel < shape.channels) {
    sum(Share{begin, shape.End(block), begin + thread / shape.width, kThreads / shape.width,
              channel},
        own);
  }

  auto* const all = reinterpret_cast<Sums<Wide, N, K>*>(shared_memory);
  for (int half = kThreads / 2; half >= shape.width; half /= 2) {
    if (thread >= half && thread < 2 * half) all[thread] = own;
    __syncthreads();
    for (int i = 0; i < K * N && thread < half; ++i) {
      own[i / N][i % N] += all[thread + half][i / N][i % N];
    }
  }
  if (thread >= shape.width || channel >= shape.channels) return;
  for (int i = 0; i < K * N; ++i) {
    parts[((channel + i % N) * K + i / N) * shape.row_blocks + block] = own[i / N][i % N];
  }
}

// One channel's sums over each block, as a whole warp reads them.
template <class Wide>
struct Parts {
  __device__ double At(int k, int64_t block) const { return values[k * shape.row_blocks + block]; }

  template <class Term>
  __device__ double Total(const Term& term) const {
    double total = 0;
    for (int64_t block = lane; block < shape.row_blocks; block += kWarp) total += term(block);
    return WarpSum(total);
  }

  __device__ double TotalOf(int k) const {
    return Total([&](int64_t block) { return At(k, block); });
  }

  Blocking shape;
  const Wide* values;
  int lane;
};

// Calls sum(share, sums) in each thread, and then finish(channel, parts) in a warp for each
// channel.
template <class Wide, int N, int K, class Sum, class Finish>
void SumColumns(CudaBackend& backend, int64_t rows, int64_t channels, const Sum& sum,
                const Finish& finish, const char* name = __builtin_FUNCTION()) {
  int width = 1;
  while (width < kWarp && width * N < channels) width *= 2;
  const int64_t rows_per_block = std::max<int64_t>(4 * kThreads / width, CeilDiv(rows, 1024));
  const Blocking shape{rows, channels, rows_per_block, CeilDiv(rows, rows_per_block), width};
  const Array<Wide> parts(backend, channels * K * shape.row_blocks);
  Launch(backend, name, SumBlocks<Wide, N, K, Sum>,
         {shape.row_blocks * CeilDiv(channels, width * N), kThreads,
          kThreads * sizeof(Sums<Wide, N, K>)},
         shape, sum, parts.data());
  ForEachWarp(backend, channels, [=, from = parts.data()] __device__(int64_t channel, int lane) {
    finish(channel, Parts<Wide>{shape, from + channel * K * shape.row_blocks, lane});
  });
}

template <class T, int N>
void ColumnSumsAs(Pack<T, N>, CudaBackend& backend, const void* features, int64_t rows,
                  int64_t channels, void* results) {
  using Wide = WideOf<T>;
  SumColumns<Wide, N, 1>(
      backend, rows, channels,
      [=] __device__(const Share& share, Sums<Wide, N, 1>& sums) {
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const auto x = Load<N>(static_cast<const T*>(features) + row * channels + share.channel);
          for (int i = 0; i < N; ++i) sums[0][i] += x[i];
        }
      },
      [=] __device__(int64_t c, const Parts<Wide>& parts) {
        const double sum = parts.TotalOf(0);
        if (parts.lane == 0) static_cast<Wide*>(results)[c] = sum;
      });
}

// In one pass. A block sums deviations from the mean of its first rows, so that a large mean cannot
// swamp a small variance.
template <class T, int N>
void MomentsAs(Pack<T, N>, CudaBackend& backend, const Normalization& job, void* mean,
               void* variance) {
  using Wide = WideOf<T>;
  constexpr int kCenter = 0, kDeviations = 1, kSquares = 2, kFirstRows = 8;
  const Norm<T> norm{job};
  const double rows = std::max<int64_t>(job.rows, 1);
  SumColumns<Wide, N, 3>(
      backend, job.rows, job.channels,
      [=] __device__(const Share& share, Sums<Wide, N, 3>& sums) {
        const T* const column = norm.Features() + share.channel;
        Pack<Wide, N> center{};
        for (int n = 0; n < kFirstRows; ++n) {
          const auto x = Load<N>(column + std::min(share.begin + n, share.end - 1) * norm.channels);
          for (int i = 0; i < N; ++i) center[i] += x[i] / kFirstRows;
        }
        if (share.first == share.begin) sums[kCenter] = center;
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const auto x = Load<N>(column + row * norm.channels);
          for (int i = 0; i < N; ++i) {
            sums[kDeviations][i] += x[i] - center[i];
            sums[kSquares][i] += (x[i] - center[i]) * (x[i] - center[i]);
          }
        }
      },
      [=] __device__(int64_t c, const Parts<Wide>& parts) {
        const auto size = [&](int64_t b) { return parts.shape.End(b) - parts.shape.Begin(b); };
        const double average = parts.Total([&](int64_t b) {
          return size(b) * parts.At(kCenter, b) + parts.At(kDeviations, b);
        }) / rows;
        const double squares = parts.Total([&](int64_t b) {
          const double shift = parts.At(kCenter, b) - average;
          return parts.At(kSquares, b) + shift * (2 * parts.At(kDeviations, b) + size(b) * shift);
        });
        if (parts.lane != 0) return;
        static_cast<Wide*>(mean)[c] = average;
        static_cast<Wide*>(variance)[c] = Relu(squares / rows);
      });
}

template <class T, int N>
void NormalizeAs(Pack<T, N>, CudaBackend& backend, const Normalization& job, void* output) {
  const Norm<T> norm{job};
  ForEachCell(backend, job.rows, job.channels, N, [=] __device__(int64_t row, int64_t c) {
    const int64_t at = row * norm.channels + c;
    Store(norm.Apply(Load<N>(norm.Features() + at), c, norm.template Residual<N>(row, c)),
          static_cast<T*>(output) + at);
  });
}

// The output's gradient as it is before the ReLU, where the features are `x`.
template <class T, int N>
__device__ Pack<WideOf<T>, N> Upstream(const Norm<T>& norm, const NormalizationGradient& gradient,
                                       const Pack<WideOf<T>, N>& x, int64_t at, int64_t c) {
  auto g = Load<N>(static_cast<const T*>(gradient.output_gradient) + at);
  if (!norm.relu) return g;
  const auto y = norm.Normalized(x, c);
  for (int i = 0; i < N; ++i) g[i] = y[i] > 0 ? g[i] : 0;
  return g;
}

template <class T, int N>
void NormalizeBackwardAs(Pack<T, N>, CudaBackend& backend, const Normalization& job,
                         const NormalizationGradient& gradient) {
  using Wide = WideOf<T>;
  const Norm<T> norm{job};
  const Array<Wide> vectors(backend, 2 * job.channels);
  Wide *const shifts = vectors.data(), *const slopes = shifts + job.channels;
  const Wide* const means = static_cast<const Wide*>(job.mean);
  SumColumns<Wide, N, 2>(
      backend, job.rows, job.channels,
      [=] __device__(const Share& share, Sums<Wide, N, 2>& sums) {
        const auto mean = Load<N>(means + share.channel);
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const int64_t at = row * norm.channels + share.channel;
          const auto x = Load<N>(norm.Features() + at);
          const auto g = Upstream<T, N>(norm, gradient, x, at, share.channel);
          for (int i = 0; i < N; ++i) {
            sums[0][i] += g[i];
            sums[1][i] += g[i] * (x[i] - mean[i]);
          }
        }
      },
      [=] __device__(int64_t c, const Parts<Wide>& parts) {
        const double sum = parts.TotalOf(0), product = parts.TotalOf(1);
        if (parts.lane != 0) return;
        const double inverse =
            InverseRoot(static_cast<const Wide*>(norm.variance)[c] + norm.epsilon);
        const bool through = gradient.through_statistics && norm.rows > 0;
        static_cast<Wide*>(gradient.beta)[c] = sum;
        static_cast<Wide*>(gradient.gamma)[c] = norm.rows > 0 ? product * inverse : 0;
        shifts[c] = through ? sum / norm.rows : 0;
        slopes[c] = through ? product * inverse * inverse / norm.rows : 0;
      });
  ForEachCell(backend, job.rows, job.channels, N, [=] __device__(int64_t row, int64_t c) {
    const int64_t at = row * norm.channels + c;
    const auto x = Load<N>(norm.Features() + at), mean = Load<N>(means + c);
    const auto shift = Load<N>(shifts + c), slope = Load<N>(slopes + c);
    const auto scale = norm.template Scale<N>(c);
    auto g = Upstream<T, N>(norm, gradient, x, at, c);
    for (int i = 0; i < N; ++i) g[i] = (g[i] - shift[i] - (x[i] - mean[i]) * slope[i]) * scale[i];
    Store(g, static_cast<T*>(gradient.features) + at);
  });
}

}  // namespace

void CudaBackend::ColumnSums(FloatType type, const void* features, int64_t rows, int64_t channels,
                             void* sums) {
  WithPack(type, CanPack(channels, {features}),
           [&](auto pack) { ColumnSumsAs(pack, *this, features, rows, channels, sums); });
}

void CudaBackend::Moments(const Normalization& job, void* mean, void* variance) {
  WithPack(job.type, CanPack(job.channels, {job.features}),
           [&](auto pack) { MomentsAs(pack, *this, job, mean, variance); });
}

void CudaBackend::Normalize(const Normalization& job, void* output) {
  WithPack(job.type, CanPack(job) && IsAligned(output),
           [&](auto pack) { NormalizeAs(pack, *this, job, output); });
}

void CudaBackend::NormalizeBackward(const Normalization& job,
                                    const NormalizationGradient& gradient) {
  const bool can_pack =
      CanPack(job) && IsAligned(gradient.output_gradient) && IsAligned(gradient.features);
  WithPack(job.type, can_pack, [&](auto pack) { NormalizeBackwardAs(pack, *this, job, gradient); });
}

}  // namespace tfsc::cuda
