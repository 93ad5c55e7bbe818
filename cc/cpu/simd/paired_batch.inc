// A batch's share of a bfloat16 filter gradient, with two pairs in each word.

class PairedBatch {
 public:
  // Scratch: kBatchPairs / 2 rows of the padded input and output channels, and a cache line.
  TFSC_INLINE PairedBatch(const ConvJob<float>& job, const PairBatch<float>& batch, float* scratch)
      : words_(scratch),
        width_(job.width),
        step_((CeilDiv(job.width + RoundUp(job.depth, kLanes<float>), 16) | 1) * 16),
        depth(CeilDiv(batch.count, 2)) {
    for (int i = 0; i < batch.count; i += 2) {
      float* const to = scratch + i / 2 * step_;
      Interleave(batch.gradients + i, i + 1 < batch.count, job.columns, to);
      Interleave(batch.features + i, i + 1 < batch.count, job.depth, to + job.width);
    }
  }

  TFSC_INLINE void BeforeBlock() const { upcoming->PrefetchShare(); }
  TFSC_INLINE Words Left(int r, int64_t d) const {
    uint32_t two;
    std::memcpy(&two, words_ + d * step_ + width_ + first_channel + r, sizeof two);
    return Words{} + two;
  }
  TFSC_INLINE const float* Right(int64_t column, int, int64_t d) const {
    return words_ + d * step_ + column;
  }

 private:
  static TFSC_INLINE void Interleave(const void* const* rows, bool has_two, int64_t count,
                                     float* to) {
    const auto* const first = static_cast<const Bfloat16*>(rows[0]);
    const auto* const second = has_two ? static_cast<const Bfloat16*>(rows[1]) : nullptr;
    TFSC_FOR_CHANNELS(Bfloat16, count, {
      const Words high = second ? (Words)step.Get(second + c) : Words{};
      Put((Vector<float>)((Words)step.Get(first + c) >> 16 | high), to + c);
    });
  }

  const float* words_;
  int64_t width_, step_;

 public:
  int64_t depth, first_channel = 0;
  RowQueue* upcoming = nullptr;
};
