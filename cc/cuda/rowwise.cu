// Layer normalisation, with a warp for each row, and GELU.
#include "cc/cuda/launch.cuh"
#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {
namespace {

inline __device__ float Exponential(float value) { return expf(value); }
inline __device__ double Exponential(double value) { return exp(value); }
inline __device__ float Complement(float value) { return erfcf(value); }
inline __device__ double Complement(double value) { return erfc(value); }

template <class Wide>
struct Statistics {
  __device__ Wide Normalized(Wide value) const { return (value - mean) * inverse; }

  Wide mean, inverse;
};

template <class T, class Wide = WideOf<T>>
__device__ Statistics<Wide> StatisticsOf(const RowNormalization& job, const T* x, int lane) {
  Wide sum = 0, squares = 0;
  for (int64_t c = lane; c < job.channels; c += kWarp) sum += Wide(x[c]);
  const Wide mean = WarpSum(sum) / job.channels;
  for (int64_t c = lane; c < job.channels; c += kWarp) {
    squares = MultiplyAdd(Wide(x[c]) - mean, Wide(x[c]) - mean, squares);
  }
  return {mean, InverseRoot(WarpSum(squares) / job.channels + Wide(job.epsilon))};
}

template <class T>
void NormalizeRowsAs(T, CudaBackend& backend, const RowNormalization job, void* output) {
  using Wide = WideOf<T>;
  ForEachWarp(backend, job.rows, [=] __device__(int64_t row, int lane) {
    const T* const x = static_cast<const T*>(job.features) + row * job.channels;
    const auto statistics = StatisticsOf(job, x, lane);
    for (int64_t c = lane; c < job.channels; c += kWarp) {
      static_cast<T*>(output)[row * job.channels + c] =
          T(MultiplyAdd(statistics.Normalized(Wide(x[c])), static_cast<const Wide*>(job.gamma)[c],
                        static_cast<const Wide*>(job.beta)[c]));
    }
  });
}

// The features' gradient may replace the output's, so the sums over rows come before it.
template <class T>
void NormalizeRowsBackwardAs(T, CudaBackend& backend, const RowNormalization job,
                             const NormalizationGradient gradient) {
  using Wide = WideOf<T>;
  constexpr int64_t kChunkRows = 32;
  const int64_t channels = job.channels, chunks = CeilDiv(job.rows, kChunkRows);
  const T* const x = static_cast<const T*>(job.features);
  const T* const g = static_cast<const T*>(gradient.output_gradient);
  const Wide* const gamma = static_cast<const Wide*>(job.gamma);
  const Array<Statistics<Wide>> kept(backend, job.rows);
  Statistics<Wide>* const statistics = kept.data();
  ForEachWarp(backend, job.rows, [=] __device__(int64_t row, int lane) {
    const auto found = StatisticsOf(job, x + row * channels, lane);
    if (lane == 0) statistics[row] = found;
  });

  const Array<Wide> products(backend, chunks * channels);
  ForEachCell(backend, chunks, channels, 1,
              [=, to = products.data()] __device__(int64_t chunk, int64_t c) {
                Wide sum = 0;
                const int64_t end = std::min(job.rows, (chunk + 1) * kChunkRows);
                for (int64_t row = chunk * kChunkRows; row < end; ++row) {
                  const int64_t at = row * channels + c;
                  sum = MultiplyAdd(Wide(g[at]), statistics[row].Normalized(Wide(x[at])), sum);
                }
                to[chunk * channels + c] = sum;
              });
  backend.ColumnSums(WideType(job.type), products.data(), chunks, channels, gradient.gamma);
  backend.ColumnSums(job.type, g, job.rows, channels, gradient.beta);

  ForEachWarp(backend, job.rows, [=] __device__(int64_t row, int lane) {
    const Statistics<Wide> own = statistics[row];
    const int64_t start = row * channels;
    Wide shift = 0, slope = 0;
    for (int64_t c = lane; c < channels; c += kWarp) {
      const Wide scaled = Wide(g[start + c]) * gamma[c];
      shift += scaled;
      slope = MultiplyAdd(scaled, own.Normalized(Wide(x[start + c])), slope);
    }
    shift = WarpSum(shift) / channels;
    slope = WarpSum(slope) / channels;
    for (int64_t c = lane; c < channels; c += kWarp) {
      const Wide centered = Wide(g[start + c]) * gamma[c] - shift;
      static_cast<T*>(gradient.features)[start + c] =
          T((centered - own.Normalized(Wide(x[start + c])) * slope) * own.inverse);
    }
  });
}

template <class T>
void GeluAs(T, CudaBackend& backend, const void* features, const void* output_gradient,
            int64_t count, void* output) {
  using Wide = WideOf<T>;
  ForEach(backend, count, [=] __device__(int64_t i) {
    const Wide x = Wide(static_cast<const T*>(features)[i]);
    const Wide below = Complement(-x * Wide(kRootOfHalf)) / 2;
    Wide result = x * below;
    if (output_gradient) {
      const Wide slope = below + x * Exponential(-x * x / 2) * Wide(kNormalDensityAtZero);
      result = Wide(static_cast<const T*>(output_gradient)[i]) * slope;
    }
    static_cast<T*>(output)[i] = T(result);
  });
}

}  // namespace

void CudaBackend::NormalizeRows(const RowNormalization& job, void* output) {
  WithType(job.type, [&](auto zero) { NormalizeRowsAs(zero, *this, job, output); });
}

void CudaBackend::NormalizeRowsBackward(const RowNormalization& job,
                                        const NormalizationGradient& gradient) {
  WithType(job.type, [&](auto zero) { NormalizeRowsBackwardAs(zero, *this, job, gradient); });
}

void CudaBackend::Gelu(FloatType type, const void* features, const void* output_gradient,
                       int64_t count, void* output) {
  WithType(type, [&](auto zero) { GeluAs(zero, *this, features, output_gradient, count, output); });
}

}  // namespace tfsc::cuda
