// The passes of batch normalisation over a range of rows.

template <class T, class Base>
class NormalizationKernels : public Base {
  using Wide = WideOf<T>;

 public:
  void SumDeviations(const Normalization& job, int64_t begin, int64_t end, const Wide* center,
                     Wide* sums, Wide* squares) const override {
    const int64_t channels = job.channels;
    std::fill_n(sums, RoundUp(channels, kLanes<T>), Wide{0});
    if (squares) std::fill_n(squares, RoundUp(channels, kLanes<T>), Wide{0});
    for (int64_t row = begin; row < end; ++row) {
      const T* x = Row(job, job.features, row);
      TFSC_FOR_CHANNELS(T, channels, {
        const Vector<T> deviation = step.Get(x + c) - step.Get(center + c);
        Put(Load(sums + c) + deviation, sums + c);
        if (squares) Put(Load(squares + c) + deviation * deviation, squares + c);
      });
    }
  }

  void Normalize(const Normalization& shared_job, int64_t begin, int64_t end, const Wide* scale,
                 bool stream, void* output) const override {
    const Normalization job = shared_job;  // a copy that no store can alias
    for (int64_t row = begin; row < end; ++row) {
      NormalizeRow(job, scale, row, Row(job, job.features, row), stream, static_cast<T*>(output));
    }
    if (stream) FinishStreaming();
  }

  void SumGradients(const Normalization& shared_job, const NormalizationGradient& gradient,
                    int64_t begin, int64_t end, const Wide* scale, Wide* sums,
                    Wide* products) const override {
    const Normalization job = shared_job;
    std::fill_n(sums, RoundUp(job.channels, kLanes<T>), Wide{0});
    std::fill_n(products, RoundUp(job.channels, kLanes<T>), Wide{0});
    for (int64_t row = begin; row < end; ++row) {
      const T *const x = Row(job, job.features, row), *const upstream =
                                                          Row(job, gradient.output_gradient, row);
      TFSC_FOR_CHANNELS(T, job.channels, {
        const auto [deviation, g] = Read(job, scale, x, upstream, step, c);
        Put(Load(sums + c) + g, sums + c);
        Put(Load(products + c) + g * deviation, products + c);
      });
    }
  }

  void FeatureGradient(const Normalization& shared_job, const NormalizationGradient& gradient,
                       int64_t begin, int64_t end, const Wide* shift, const Wide* slope,
                       const Wide* scale) const override {
    const Normalization job = shared_job;
    for (int64_t row = begin; row < end; ++row) {
      const T *const x = Row(job, job.features, row), *const upstream =
                                                          Row(job, gradient.output_gradient, row);
      T* const to = static_cast<T*>(gradient.features) + row * job.channels;
      TFSC_FOR_CHANNELS(T, job.channels, {
        const auto [deviation, g] = Read(job, scale, x, upstream, step, c);
        step.Set(to + c,
                 (g - step.Get(shift + c) - deviation * step.Get(slope + c)) * step.Get(scale + c));
      });
    }
  }

 private:
  static TFSC_INLINE const T* Row(const Normalization& job, const void* matrix, int64_t row) {
    return static_cast<const T*>(matrix) + row * job.channels;
  }

  struct Backward {
    Vector<T> deviation;  // from the mean
    Vector<T> gradient;   // as it is before the ReLU
  };

  template <class Step>
  static TFSC_INLINE Backward Read(const Normalization& job, const Wide* scale, const T* x,
                                   const T* upstream, Step step, int64_t c) {
    const Vector<T> deviation = step.Get(x + c) - step.Get(static_cast<const Wide*>(job.mean) + c);
    const Vector<T> g = step.Get(upstream + c);
    if (!job.relu) return {deviation, g};
    const Vector<T> y = MultiplyAdd(deviation, step.Get(scale + c),
                                    step.Get(static_cast<const Wide*>(job.beta) + c));
    return {deviation, y > 0 ? g : Vector<T>{}};
  }
};
