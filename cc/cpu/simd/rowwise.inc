// Layer normalisation and GELU.

// The normal distribution at x: its cumulative probability, and its density.
template <class Wide>
struct Normal {
  Vector<Wide> below, density;
};

// Formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
TFSC_INLINE Normal<float> NormalAt(Vector<float> x) {
  constexpr float kTerms[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                              0.254829592f};
  const Vector<float> size = x < 0 ? -x : x;
  const Vector<float> t =
      1 / MultiplyAdd(size, Broadcast<float>(0.3275911 * kRootOfHalf), Broadcast(1.0f));
  Vector<float> sum = Broadcast(kTerms[0] / 2);
  TFSC_UNROLL
  for (int i = 1; i < 5; ++i) sum = MultiplyAdd(sum, t, Broadcast(kTerms[i] / 2));
  const Vector<float> bell = PowerOfTwo<float>(x * x * float(-kLog2OfE / 2));
  const Vector<float> tail = sum * t * bell;
  return {x < 0 ? tail : 1 - tail, bell * float(kNormalDensityAtZero)};
}

TFSC_INLINE Normal<double> NormalAt(Vector<double> x) {
  Normal<double> normal{};
  for (int i = 0; i < kLanes<double>; ++i) normal.below[i] = std::erfc(-x[i] * kRootOfHalf) / 2;
  normal.density = PowerOfTwo<double>(x * x * (-kLog2OfE / 2)) * kNormalDensityAtZero;
  return normal;
}

template <class T, class Base>
class RowwiseKernels : public Base {
  using Wide = WideOf<T>;

 public:
  void Gelu(const void* features, const void* output_gradient, int64_t begin, int64_t end,
            void* output) const override {
    const T* const x = static_cast<const T*>(features) + begin;
    T* const to = static_cast<T*>(output) + begin;
    if (!output_gradient) {
      TFSC_FOR_CHANNELS(T, end - begin, {
        const Vector<T> values = step.Get(x + c);
        step.Set(to + c, values * NormalAt(values).below);
      });
      return;
    }
    const T* const g = static_cast<const T*>(output_gradient) + begin;
    TFSC_FOR_CHANNELS(T, end - begin, {
      const Vector<T> values = step.Get(x + c);
      const Normal<Wide> normal = NormalAt(values);
      step.Set(to + c, step.Get(g + c) * MultiplyAdd(values, normal.density, normal.below));
    });
  }

  void NormalizeRows(const RowNormalization& job, int64_t begin, int64_t end, Wide* centered,
                     void* output) const override {
    const Wide* const gamma = static_cast<const Wide*>(job.gamma);
    const Wide* const beta = static_cast<const Wide*>(job.beta);
    for (int64_t row = begin; row < end; ++row) {
      const Wide inverse = Center(job, row, centered);
      T* const y = static_cast<T*>(output) + row * job.channels;
      TFSC_FOR_CHANNELS(T, job.channels, {
        step.Set(y + c, MultiplyAdd(Load(centered + c) * inverse, step.Get(gamma + c),
                                    step.Get(beta + c)));
      });
    }
  }

  void NormalizeRowsBackward(const RowNormalization& job, const NormalizationGradient& gradient,
                             int64_t begin, int64_t end, Wide* centered, Wide* gamma_sums,
                             Wide* beta_sums) const override {
    const int64_t channels = job.channels;
    const Wide* const gamma = static_cast<const Wide*>(job.gamma);
    std::fill_n(gamma_sums, RoundUp(channels, kLanes<T>), Wide{0});
    std::fill_n(beta_sums, RoundUp(channels, kLanes<T>), Wide{0});
    for (int64_t row = begin; row < end; ++row) {
      const Wide inverse = Center(job, row, centered);
      const T* const upstream = static_cast<const T*>(gradient.output_gradient) + row * channels;
      Vector<T> sums{}, products{};
      TFSC_FOR_CHANNELS(T, channels, {
        const Vector<T> g = step.Get(upstream + c), normalized = Load(centered + c) * inverse;
        Put(Load(beta_sums + c) + g, beta_sums + c);
        Put(MultiplyAdd(g, normalized, Load(gamma_sums + c)), gamma_sums + c);
        const Vector<T> scaled = g * step.Get(gamma + c);
        sums += scaled;
        products = MultiplyAdd(scaled, normalized, products);
      });
      const Wide shift = SumOfLanes<Wide>(sums) / channels;
      const Wide slope = SumOfLanes<Wide>(products) / channels * inverse;
      T* const to = static_cast<T*>(gradient.features) + row * channels;
      TFSC_FOR_CHANNELS(T, channels, {
        const Vector<T> scaled = step.Get(upstream + c) * step.Get(gamma + c);
        step.Set(to + c, (scaled - shift - Load(centered + c) * slope) * inverse);
      });
    }
  }

 private:
  // Leaves a row less its mean in `centered`, whose padding stays 0. Gives 1 / its deviation.
  static __attribute__((noinline)) Wide Center(const RowNormalization& job, int64_t row,
                                               Wide* centered) {
    const T* const x = static_cast<const T*>(job.features) + row * job.channels;
    Vector<T> sums{}, squares{};
    TFSC_FOR_CHANNELS(T, job.channels, sums += step.Get(x + c));
    const Wide mean = SumOfLanes<Wide>(sums) / job.channels;
    TFSC_FOR_CHANNELS(T, job.channels, {
      const Vector<T> values = step.Trim(step.Get(x + c) - mean);
      Put(values, centered + c);
      squares = MultiplyAdd(values, values, squares);
    });
    return 1 / std::sqrt(SumOfLanes<Wide>(squares) / job.channels + Wide(job.epsilon));
  }
};
