// Sums and maxima over neighbour lists, and their gradients.

template <class T, class Base>
class ReductionKernels : public Base {
  using Wide = WideOf<T>;
  using Indices = typename VectorType<int32_t, kLanes<T> * sizeof(int32_t)>::Type;

 public:
  void Store(const Wide* from, int64_t count, void* to, int64_t offset) const override {
    CopyRow(from, count, static_cast<T*>(to) + offset);
  }

  void ReduceEntries(const Reduction& job, int64_t begin, int64_t end,
                     Wide* result) const override {
    Accumulate(job, begin, end, result);
  }

  void ReduceRows(const Reduction& shared_job, int64_t begin, int64_t end, int64_t longest,
                  bool stream, Wide* scratch, void* output) const override {
    const Reduction job = shared_job;  // a copy that no store can alias
    const int64_t* const splits = job.lists->row_splits.data();
    const int64_t channels = job.channels;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t count = splits[row + 1] - splits[row];
      T* const to = static_cast<T*>(output) + row * channels;
      if (count == 0) {
        std::fill_n(to, channels, T{});
      } else if (count == 1) {
        const T* const from = Fetch(job, splits[row]);
        const Wide weight = Weight(job, splits[row]);
        TFSC_FOR_CHANNELS(T, channels, Emit(step, stream, to + c, step.Get(from + c) * weight));
      } else if (count <= longest) {
        Accumulate(job, splits[row], splits[row + 1], scratch);
        const bool mean = job.reducer == Reducer::kMean;
        TFSC_FOR_CHANNELS(T, channels, {
          const Vector<T> values = Load(scratch + c);
          Emit(step, stream, to + c, mean ? values / Wide(count) : values);
        });
      }
    }
    if (stream) FinishStreaming();
  }

  void CombineRows(const std::vector<Term>& terms, int64_t channels, int64_t begin, int64_t end,
                   Wide* scratch, void* output) const override {
    Wide* const part = scratch + RoundUp(channels, kLanes<T>);
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(scratch, channels, Wide{0});
      for (const Term& term : terms) {
        const int64_t* const splits = term.sum.lists->row_splits.data() + row;
        if (splits[0] == splits[1]) continue;
        Accumulate(term.sum, splits[0], splits[1], part);
        Wide* const sums = scratch + term.first_channel;
        const Wide sign = term.negate ? -1 : 1;
        TFSC_FOR_CHANNELS(T, term.sum.channels,
                          step.Set(sums + c, step.Get(sums + c) + sign * Load(part + c)));
      }
      CopyRow(scratch, channels, static_cast<T*>(output) + row * channels);
    }
  }

  void EdgeDots(const Reduction& job, const void* output_gradient, int64_t begin, int64_t end,
                Wide* dots) const override {
    const Lists& lists = *job.lists;
    for (int64_t row = begin; row < end; ++row) {
      const T* upstream = static_cast<const T*>(output_gradient) + row * job.channels;
      for (int64_t entry = lists.row_splits[row]; entry < lists.row_splits[row + 1]; ++entry) {
        dots[Edge(lists, entry)] = Dot(Fetch(job, entry), upstream, job.channels);
      }
    }
  }

  void FindWinners(const Reduction& job, int64_t begin, int64_t end, Wide* scratch,
                   int32_t* winners) const override {
    const int64_t channels = job.channels;
    for (int64_t row = begin; row < end; ++row) {
      const int32_t first = job.lists->row_splits[row], last = job.lists->row_splits[row + 1];
      int32_t* const best = winners + row * channels;
      std::fill_n(best, channels, first < last ? first : -1);
      if (last - first < 2) continue;
      // Each vector of the largest values is followed by one of their entries.
      const T* from = Fetch(job, first);
      TFSC_FOR_CHANNELS(T, channels, {
        Put(step.Get(from + c), scratch + 2 * c);
        Put((Vector<T>)(MaskOf<T>{} + first), scratch + 2 * c + kLanes<T>);
      });
      for (int32_t entry = first + 1; entry < last; ++entry) {
        from = Fetch(job, entry);
        TFSC_FOR_CHANNELS(T, channels, {
          Wide *const largest = scratch + 2 * c, *const entries = largest + kLanes<T>;
          const Vector<T> values = step.Get(from + c);
          const MaskOf<T> wins = (values > Load(largest)) | (values != values);
          Put(wins ? values : Load(largest), largest);
          Put((Vector<T>)(wins ? MaskOf<T>{} + entry : (MaskOf<T>)Load(entries)), entries);
        });
      }
      for (int64_t c = 0; c < channels; c += kLanes<T>) {
        const MaskOf<T> entries = (MaskOf<T>)Load(scratch + 2 * c + kLanes<T>);
        const Indices narrow = __builtin_convertvector(entries, Indices);
        std::memcpy(best + c, &narrow, std::min<int64_t>(kLanes<T>, channels - c) * sizeof *best);
      }
    }
  }

  void TakeWinners(const Reduction& job, const int32_t* winners, const void* values, int64_t begin,
                   int64_t end, void* output) const override {
    const int64_t channels = job.channels;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t c = 0; c < channels; ++c) {
        const int32_t entry = winners[row * channels + c];
        static_cast<T*>(output)[row * channels + c] =
            entry < 0 ? T{} : static_cast<const T*>(values)[job.lists->index[entry] * channels + c];
      }
    }
  }

  void ReturnToWinners(const Lists& inverted, int64_t channels, const int32_t* winners,
                       const void* values, int64_t begin, int64_t end, Wide* scratch,
                       void* output) const override {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t c = 0; c < channels; c += kLanes<T>) Put(Vector<T>{}, scratch + c);
      for (int64_t entry = inverted.row_splits[row]; entry < inverted.row_splits[row + 1];
           ++entry) {
        const int64_t at = inverted.index[entry] * channels;
        const int32_t edge = Edge(inverted, entry);
        TFSC_FOR_CHANNELS(T, channels, {
          Indices best;  // may reach past the row: `winners` has a vector to spare
          std::memcpy(&best, winners + at + c, sizeof best);
          const Vector<T> from = step.Get(static_cast<const T*>(values) + at + c);
          const MaskOf<T> won = __builtin_convertvector(best == edge, MaskOf<T>);
          Put(Load(scratch + c) + (won ? from : Vector<T>{}), scratch + c);
        });
      }
      CopyRow(scratch, channels, static_cast<T*>(output) + row * channels);
    }
  }

 private:
  static constexpr int kEntriesAhead = 8;

  static TFSC_INLINE int64_t Edge(const Lists& lists, int64_t entry) {
    return lists.edge.empty() ? entry : lists.edge[entry];
  }

  // The entry's feature row. Entries are visited in order, so a later one's is prefetched.
  static TFSC_INLINE const T* Fetch(const Reduction& job, int64_t entry) {
    const Array<int32_t>& index = job.lists->index;
    const T* const features = static_cast<const T*>(job.features);
    if (entry + kEntriesAhead < index.size()) {
      PrefetchRow(features + index[entry + kEntriesAhead] * job.channels, job.channels);
    }
    return features + index[entry] * job.channels;
  }

  static TFSC_INLINE Wide Weight(const Reduction& job, int64_t entry) {
    const Wide scale =
        job.edge_scale ? static_cast<const Wide*>(job.edge_scale)[Edge(*job.lists, entry)] : 1;
    if (!job.readers) return scale;
    const int64_t* splits = &job.readers->row_splits[job.lists->index[entry]];
    return scale / Wide(splits[1] - splits[0]);
  }

  static TFSC_INLINE void Accumulate(const Reduction& job, int64_t begin, int64_t end,
                                     Wide* result) {
    const int64_t channels = job.channels;
    const T* from = Fetch(job, begin);
    Wide weight = Weight(job, begin);
    TFSC_FOR_CHANNELS(T, channels, Put(step.Get(from + c) * weight, result + c));
    for (int64_t entry = begin + 1; entry < end; ++entry) {
      from = Fetch(job, entry);
      if (job.reducer == Reducer::kMax) {
        TFSC_FOR_CHANNELS(T, channels, {
          const Vector<T> values = step.Get(from + c), largest = Load(result + c);
          Put(((values > largest) | (values != values)) ? values : largest, result + c);
        });
      } else {
        weight = Weight(job, entry);
        TFSC_FOR_CHANNELS(T, channels,
                          Put(Load(result + c) + step.Get(from + c) * weight, result + c));
      }
    }
  }
};
