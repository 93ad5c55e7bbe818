// A tile's sums, and a batch's share of the filter gradient, by the nonzero block.

// One panel of one tile.
template <class T>
struct PanelOfTile {
  using Pairs = PairAccess<T>;
  static constexpr int kPairsAhead = 3, kMostRowsAhead = 4;

  const ConvJob<float>& shared_job;
  const Tile& tile;
  int64_t column;
  float* sums;
  float* suspended;  // [kSuspendedPairs, the panel's columns]

  template <int kVectors>
  __attribute__((noinline)) void Run() const {
    constexpr int kColumns = NonzeroBlock<kVectors>::kColumns;
    const ConvJob<float> job = shared_job;  // a copy that no store can alias
    const float* const panels = job.packed_filter + column * (job.is_unpacked ? 1 : job.depth);
    const int64_t row_step = job.is_unpacked ? job.width : kColumns;
    const int64_t element_step =
        job.is_unpacked && job.mirrored ? -job.matrix_size() : job.matrix_size();
    alignas(64) float copied[kMostNonzeroDepth * kColumns];
    int64_t pair = 0;
    for (const Tile::Segment& segment : tile.segments) {
      const float* const panel = panels + segment.element * element_step;
      const float* const next_panel =
          &segment == &tile.segments.back() ? panel : panels + (&segment)[1].element * element_step;
      while (pair < segment.end) {
        const int64_t end = std::min<int64_t>(segment.end, pair + kSuspendedPairs);
        for (int64_t d = 0; d < job.depth; d += job.nonzero_depth) {
          const int64_t next = d + job.nonzero_depth, depth = std::min(next, job.depth) - d;
          Weights weights{panel + d * row_step,
                          next < job.depth ? panel + next * row_step : next_panel, row_step};
          if (job.is_unpacked) weights.template CopyTo<kColumns>(copied, depth);
          AddRun<kVectors>(job, pair, end, d, depth, weights);
        }
        pair = end;
      }
    }
  }

  // The rows of the panel that the nonzero block takes at a time.
  struct Weights {
    const float* rows;
    const float* next_rows;
    int64_t row_step;     // of those in the filter
    uint64_t forced = 0;  // the bits of the products that cannot be left out

    // Rows that lie far apart would share too few of the nearest cache's sets.
    template <int kColumns>
    TFSC_INLINE void CopyTo(float* to, int depth) {
      Words faults{};
      for (int d = 0; d < depth; ++d) {
        TFSC_UNROLL
        for (int c = 0; c < kColumns; c += kLanes<float>) {
          const Vector<float> values = Load(rows + d * row_step + c);
          Put(values, to + d * kColumns + c);
          faults |= (Words)(values - values);
        }
      }
      rows = to;
      // Zero times infinity is not zero.
      if (TFSC_NONZERO_LANES((Vector<float>)faults)) forced = ~uint64_t{0} >> (64 - depth);
    }
  };

  // Some pairs of one element, over `depth` input channels from `d`.
  template <int kVectors>
  TFSC_INLINE void AddRun(const ConvJob<float>& job, int64_t begin, int64_t end, int64_t d,
                          int depth, const Weights& weights) const {
    constexpr int kColumns = NonzeroBlock<kVectors>::kColumns;
    const bool is_last = d + depth == job.depth;
    const int32_t* const inputs = tile.input.data() + begin;
    const int64_t count = end - begin, last = tile.input.size() - 1 - begin;
    const T* const features = static_cast<const T*>(job.features) + d;
    const uint64_t* const bits = job.nonzero_bits + d / job.nonzero_depth * job.tiles->inputs;
    alignas(64) float widened[kMostNonzeroDepth];
    // Each row's bits are read a pair early, so that its products need not wait for them.
    uint64_t next_bits = bits[inputs[0]];
    const int share = std::min<int>(kMostRowsAhead, CeilDiv(depth, count));
    for (int64_t i = 0, fetched = 0; i < count; ++i) {
      const int32_t later = inputs[std::min(i + kPairsAhead, last)];
      __builtin_prefetch(bits + later);
      PrefetchRow(features + later * job.in_channels, depth);
      for (const int until = std::min<int>(depth, fetched + share); fetched < until; ++fetched) {
        PrefetchRow<0, kSecondCache>(weights.next_rows + fetched * weights.row_step, kColumns);
      }
      const uint64_t own_bits = std::exchange(next_bits, bits[inputs[std::min(i + 1, last)]]);
      const float* const row =
          Pairs::Widened(features + inputs[i] * job.in_channels, depth, widened);
      NonzeroBlock<kVectors> block;
      block.Start(d > 0 ? suspended + i * kColumns : nullptr);
      block.Add(own_bits | weights.forced, row, 1, weights.rows);
      if (is_last) {
        block.AddTo(sums + tile.slot[begin + i] * job.width + column,
                    Pairs::PairScale(job, tile, begin + i));
      } else {
        block.Suspend(suspended + i * kColumns);
      }
    }
  }
};

// One batch of pairs, whose features are regrouped so that the nonzero block can run down a
// channel.
template <class T>
class BatchByChannel {
  using Pairs = PairAccess<T>;
  static constexpr int kStep = kLanes<float>;

 public:
  TFSC_INLINE BatchByChannel(const ConvJob<float>& job, const PairBatch<float>& batch,
                             RowQueue& upcoming, float* scratch)
      : job_(job),
        batch_(batch),
        upcoming_(upcoming),
        panel_(scratch),
        features_(scratch + kBatchPairs * job.PanelColumns(0)) {}

  TFSC_INLINE void AddOuterProducts() {
    TFSC_FOR_CHANNELS(T, job_.depth, {
      Words halves[2] = {};
      for (int half = 0; half < 2; ++half) {
        Words bit = Words{} + 1, bits{};
        for (int i = 32 * half; i < std::min(batch_.count, 32 * half + 32); ++i, bit += bit) {
          const Vector<T> values = step.Get(static_cast<const T*>(batch_.features[i]) + c);
          Put(values, Group(c) + i * kStep);
          bits |= (Words)(values != 0) & bit;
        }
        halves[half] = bits;
      }
      std::memcpy(Group(c) + kBatchPairs * kStep, halves, sizeof halves);
    });
    for (column_ = 0; column_ < job_.width; column_ += job_.PanelColumns(column_)) {
      WithWidePanel(job_.PanelColumns(column_), *this);
    }
  }

  template <int kVectors>
  __attribute__((noinline)) void Run() const {
    constexpr int kColumns = NonzeroBlock<kVectors>::kColumns;
    const int64_t depth = job_.depth, width = job_.width;
    Vector<float> zeros{};  // unless a gradient is not finite: then no product may be left out
    for (int i = 0; i < batch_.count; ++i) {
      const T* const g = static_cast<const T*>(batch_.gradients[i]) + column_;
      const float scale = batch_.scales[i];
      TFSC_FOR_CHANNELS(T, std::min<int64_t>(kColumns, job_.columns - column_), {
        const Vector<T> values = step.Get(g + c) * scale;
        Put(values, panel_ + i * kColumns + c);
        zeros = (Vector<float>)((Words)zeros | (Words)(values - values));
      });
    }
    const uint64_t forced = TFSC_NONZERO_LANES(zeros) ? ~uint64_t{0} >> (64 - batch_.count) : 0;
    float* sums = batch_.sums + column_;
    for (int64_t d = 0; d < depth; ++d, sums += width) {
      upcoming_.PrefetchShare();
      PrefetchRow<1>(sums + width, kColumns);
      const float* const channel = Group(d - d % kStep) + d % kStep;
      uint32_t low, high;
      std::memcpy(&low, channel + kBatchPairs * kStep, sizeof low);
      std::memcpy(&high, channel + (kBatchPairs + 1) * kStep, sizeof high);
      NonzeroBlock<kVectors> block;
      block.Start();
      block.Add(uint64_t{high} << 32 | low | forced, channel, kStep, panel_);
      block.AddTo(sums, 1);
    }
  }

 private:
  // A vector of channels from each pair, then two of bits for the pairs that are not zero there.
  TFSC_INLINE float* Group(int64_t channel) const {
    return features_ + channel * (kBatchPairs + 2);
  }

  const ConvJob<float>& job_;
  const PairBatch<float>& batch_;
  RowQueue& upcoming_;
  float* const panel_;
  float* const features_;
  int64_t column_ = 0;
};
