// One row of a Normalization. A convolution that ends in one runs this too, for the same bits.

template <class T>
TFSC_INLINE Vector<T> Rounded(Vector<T> values) {
  T stored[kLanes<T>];
  Put(values, stored);
  return Load(stored);
}

template <class T>
TFSC_INLINE void NormalizeRow(const Normalization& job, const WideOf<T>* scale, int64_t row,
                              const T* x, bool stream, T* output) {
  using Wide = WideOf<T>;
  const Wide* const mean = static_cast<const Wide*>(job.mean);
  const Wide* const beta = static_cast<const Wide*>(job.beta);
  const T* const residual =
      job.residual ? static_cast<const T*>(job.residual) + row * job.channels : nullptr;
  const bool relu = job.relu;
  T* const y = output + row * job.channels;
  TFSC_FOR_CHANNELS(T, job.channels, {
    Vector<T> values = step.Get(x + c);
    if (mean) {
      values = MultiplyAdd(values - step.Get(mean + c), step.Get(scale + c), step.Get(beta + c));
    }
    if (residual) values = Rounded<T>(values) + step.Get(residual + c);
    Emit(step, stream, y + c, relu ? Relu(values) : values);
  });
}
