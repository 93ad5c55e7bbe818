// Batch normalisation. Sums over rows are taken by fixed blocks, which are then added in float64.
#include "cc/cuda/normalization.cuh"

#include "cc/cuda/cooperation.cuh"
#include "cc/cuda/spread.cuh"

namespace tfsc::cuda {
namespace {

struct Blocking {
  int64_t rows, channels, rows_per_block;
  unsigned row_blocks;
  int width;  // threads across a block's channels; a power of two
};

// A block's rows, of which one thread takes every `step`th from `first` on.
struct Share {
  int64_t begin, end, first, step, channel;
};

// K plain sums of one channel.
template <class Wide, int K>
struct Sums {
  using Total = Sums<double, K>;

  __device__ void Add(const Sums& other) {
    for (int k = 0; k < K; ++k) of[k] += other.of[k];
  }

  __device__ Total Widened() const {
    Total total;
    for (int k = 0; k < K; ++k) total.of[k] = of[k];
    return total;
  }

  Wide of[K];
};

// Leaves the block's totals in its first `width` threads.
template <class Sum, int N>
__device__ __forceinline__ void AddUpBlock(Sum (&own)[N], int width) {
  Sum* const all = reinterpret_cast<Sum*>(shared_memory);
  const int thread = threadIdx.x;
  for (int half = kThreads / 2; half >= width; half /= 2) {
    for (int i = 0; i < N && thread >= half && thread < 2 * half; ++i) {
      all[i * kThreads + thread] = own[i];
    }
    __syncthreads();
    for (int i = 0; i < N && thread < half; ++i) own[i].Add(all[i * kThreads + thread + half]);
  }
}

// `parts` is [row blocks, channels]. Of the blocks that share channels, the last adds them up.
template <class Sum, int N, class Take, class Finish>
__global__ void __launch_bounds__(kThreads)
    SumBlocks(Blocking shape, Take take, Finish finish, Sum* parts, Counters* counters) {
  const int lane = threadIdx.x / shape.width, lanes = kThreads / shape.width;
  const int64_t block = blockIdx.x % shape.row_blocks, owner = blockIdx.x / shape.row_blocks;
  const int64_t channel = (owner * shape.width + threadIdx.x % shape.width) * N;
  const int64_t begin = block * shape.rows_per_block;
  const int64_t end = std::min(shape.rows, begin + shape.rows_per_block);
  const bool exists = channel < shape.channels;
  Sum own[N] = {};
  if (exists && begin < end) take(Share{begin, end, begin + lane, lanes, channel}, own);
  AddUpBlock(own, shape.width);

  typename Sum::Total totals[N] = {};
  if (shape.row_blocks == 1) {
    for (int i = 0; i < N; ++i) totals[i] = own[i].Widened();
  } else {
    Sum* const column = parts + channel;
    for (int i = 0; i < N && exists && lane == 0; ++i) column[block * shape.channels + i] = own[i];
    if (!IsLastToArrive(counters->arrivals + owner, shape.row_blocks)) return;
    for (unsigned other = lane; other < shape.row_blocks && exists; other += lanes) {
      for (int i = 0; i < N; ++i) {
        totals[i].Add(LoadFresh(column + other * shape.channels + i).Widened());
      }
    }
    AddUpBlock(totals, shape.width);
  }
  for (int i = 0; i < N && exists && lane == 0; ++i) finish(channel + i, totals[i]);
}

// Calls take(share, sums) in each thread, and then finish(channel, total) for each channel.
template <class Sum, int N, class Take, class Finish>
void SumColumns(CudaBackend& backend, int64_t rows, int64_t channels, const Take& take,
                const Finish& finish, const char* name = __builtin_FUNCTION()) {
  // Narrow and few enough that the last block has little to add.
  constexpr int kMostChannels = 32, kMostRowBlocks = 256;
  int width = 1;
  while (width * N < std::min<int64_t>(channels, kMostChannels)) width *= 2;
  const int64_t owners = CeilDiv(channels, width * N);
  const int64_t rows_per_block = std::max<int64_t>(
      4 * kThreads / width, CeilDiv(rows, owners <= Counters::kArrivals ? kMostRowBlocks : 1));
  const unsigned row_blocks = std::max<int64_t>(CeilDiv(rows, rows_per_block), 1);
  const Array<Sum> parts(backend, row_blocks * channels);
  Launch(backend, name, SumBlocks<Sum, N, Take, Finish>,
         {row_blocks * owners, kThreads, kThreads * N * sizeof(typename Sum::Total)},
         Blocking{rows, channels, rows_per_block, row_blocks, width}, take, finish, parts.data(),
         backend.counters());
}

template <class T, int N>
void ColumnSumsAs(Pack<T, N>, CudaBackend& backend, const void* features, int64_t rows,
                  int64_t channels, void* results) {
  using Wide = WideOf<T>;
  SumColumns<Sums<Wide, 1>, N>(
      backend, rows, channels,
      [=] __device__(const Share& share, Sums<Wide, 1>* sums) {
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const auto x = Load<N>(static_cast<const T*>(features) + row * channels + share.channel);
          for (int i = 0; i < N; ++i) sums[i].of[0] += x[i];
        }
      },
      [=] __device__(int64_t c, const Sums<double, 1>& total) {
        static_cast<Wide*>(results)[c] = total.of[0];
      });
}

template <class Wide>
struct MomentsWriter {
  __device__ void operator()(int64_t c, const Spread<double>& total) const {
    const double count = total.count > 0 ? total.count : 1, shift = total.deviations / count;
    static_cast<Wide*>(mean)[c] = total.center + shift;
    static_cast<Wide*>(variance)[c] = Relu(total.squares / count - shift * shift);
  }

  void *mean, *variance;
};

// In one pass. A block is measured from the mean of its first rows.
template <class T, int N>
void MomentsAs(Pack<T, N>, CudaBackend& backend, const Normalization& job, void* mean,
               void* variance) {
  using Wide = WideOf<T>;
  constexpr int kFirstRows = 8;
  const Norm<T> norm{job};
  SumColumns<Spread<Wide>, N>(
      backend, job.rows, job.channels,
      [=] __device__(const Share& share, Spread<Wide>* spreads) {
        const T* const column = norm.Features() + share.channel;
        for (int n = 0; n < kFirstRows; ++n) {
          const auto x = Load<N>(column + std::min(share.begin + n, share.end - 1) * norm.channels);
          for (int i = 0; i < N; ++i) spreads[i].center += x[i] / kFirstRows;
        }
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const auto x = Load<N>(column + row * norm.channels);
          for (int i = 0; i < N; ++i) spreads[i].Take(x[i]);
        }
      },
      MomentsWriter<Wide>{mean, variance});
}

template <class T, int N>
void NormalizeAs(Pack<T, N>, CudaBackend& backend, const Normalization& job, void* output) {
  const Norm<T> norm{job};
  ForEachCell(backend, job.rows, job.channels, N, [=] __device__(int64_t row, int64_t c) {
    const int64_t at = row * norm.channels + c;
    Pack<WideOf<T>, N> x[] = {Load<N>(norm.Features() + at)};
    norm.Apply(x, {row}, c);
    Store(x[0], static_cast<T*>(output) + at);
  });
}

// The output's gradient as it is before the ReLU, where the features are `x`.
template <class T, int N>
__device__ Pack<WideOf<T>, N> Upstream(const Norm<T>& norm, const NormalizationGradient& gradient,
                                       const Pack<WideOf<T>, N>& x, int64_t at, int64_t c) {
  auto g = Load<N>(static_cast<const T*>(gradient.output_gradient) + at);
  if (!norm.relu) return g;
  Pack<WideOf<T>, N> y[] = {x};
  norm.Normalize(y, c);
  for (int i = 0; i < N; ++i) g[i] = y[0][i] > 0 ? g[i] : 0;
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
  SumColumns<Sums<Wide, 2>, N>(
      backend, job.rows, job.channels,
      [=] __device__(const Share& share, Sums<Wide, 2>* sums) {
        const auto mean = Load<N>(means + share.channel);
        for (int64_t row = share.first; row < share.end; row += share.step) {
          const int64_t at = row * norm.channels + share.channel;
          const auto x = Load<N>(norm.Features() + at);
          const auto g = Upstream<T, N>(norm, gradient, x, at, share.channel);
          for (int i = 0; i < N; ++i) {
            sums[i].of[0] += g[i];
            sums[i].of[1] += g[i] * (x[i] - mean[i]);
          }
        }
      },
      [=] __device__(int64_t c, const Sums<double, 2>& total) {
        const double sum = total.of[0], product = total.of[1];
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

void JoinSpreads(CudaBackend& backend, const Array<Spread<float>>& spreads, int64_t channels,
                 void* mean, void* variance) {
  SumColumns<Spread<float>, 1>(
      backend, spreads.size() / channels, channels,
      [=, from = spreads.data()] __device__(const Share& share, Spread<float>* joined) {
        for (int64_t row = share.first; row < share.end; row += share.step) {
          joined->Add(from[row * channels + share.channel]);
        }
      },
      MomentsWriter<float>{mean, variance});
}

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
