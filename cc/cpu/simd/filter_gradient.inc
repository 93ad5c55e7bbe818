// The filter gradient of a run of tiles. One element's pairs are batched across those tiles, so
// that the register block sums many pairs for each time that it adds to memory.

template <class T, class Base>
class FilterGradientKernels : public Base {
  using Wide = WideOf<T>;
  using Job = ConvJob<Wide>;
  using Pairs = PairAccess<T>;
  using Batch = PairBatch<Wide>;

 public:
  void AddFilterGradient(const Job& shared_job, int64_t first_tile, int64_t last_tile,
                         int32_t first, int32_t last, Wide* scratch, Wide* sums) const override {
    const Job job = shared_job;  // a copy that no store can alias
    // One batch is filled, and then prefetched, while the one before it is multiplied.
    Batch batches[2], *filling = &batches[0], *full = &batches[1];
    size_t segments[kChunkTiles] = {};
    for (int32_t element = first; element < last; ++element) {
      for (int64_t t = first_tile; t < last_tile; ++t) {
        const Tile& tile = job.tiles->tiles[t];
        size_t& s = segments[t - first_tile];
        while (s < tile.segments.size() && tile.segments[s].element < element) ++s;
        if (s == tile.segments.size() || tile.segments[s].element > element) continue;
        for (int64_t pair = s ? tile.segments[s - 1].end : 0; pair < tile.segments[s].end;) {
          filling->sums = sums + element * job.matrix_size();
          pair = Fill(job, t, pair, tile.segments[s].end, *filling);
          if (filling->count == BatchPairs(job)) Advance(job, full, filling, scratch);
        }
      }
      if (filling->count > 0) Advance(job, full, filling, scratch);
    }
    Advance(job, full, filling, scratch);
  }

 private:
  static TFSC_INLINE bool IsScaled(const Job& job) {
    return job.input_scale || job.edge_scale || job.output_scale;
  }

  // Short rows are read where they lie, in batches that fit the nearest cache. Long ones would
  // share too few of its sets, so they are copied, in larger batches that repay the copy.
  static TFSC_INLINE bool HasLongRows(const Job& job) {
    return (job.in_channels + job.width) * sizeof(Wide) > 768;
  }

  static TFSC_INLINE int BatchPairs(const Job& job) {
    return job.skip_zeros || job.pair_up || HasLongRows(job) ? kBatchPairs : kBatchPairs / 2;
  }

  // Gives the first pair that did not fit.
  static TFSC_INLINE int64_t Fill(const Job& job, int64_t t, int64_t pair, int64_t end,
                                  Batch& batch) {
    const Tile& tile = job.tiles->tiles[t];
    int count = batch.count;
    for (end = std::min(end, pair + BatchPairs(job) - count); pair < end; ++pair, ++count) {
      const int64_t row = job.tiles->OutputRow(t, tile.slot[pair]);
      batch.features[count] = Pairs::Features(job, tile.input[pair]);
      batch.gradients[count] = Pairs::Gradient(job, row);
      batch.scales[count] =
          IsScaled(job) ? Pairs::PairScale(job, tile, pair) * Pairs::ScaleAt(job.output_scale, row)
                        : 1;
    }
    batch.count = count;
    return pair;
  }

  static void Advance(const Job& job, Batch*& full, Batch*& filling, Wide* scratch) {
    if (full->count > 0) AddOuterProducts(job, *full, *filling, scratch);
    full->count = 0;
    std::swap(full, filling);
  }

  static TFSC_INLINE const T* Row(const void* row) { return static_cast<const T*>(row); }

  static TFSC_INLINE void AddOuterProducts(const Job job, const Batch& batch, const Batch& next,
                                           Wide* scratch) {
    const int64_t blocks = job.depthwise
                               ? batch.count
                               : job.groups * CeilDiv(job.depth, job.skip_zeros ? 1 : kBlockRows) *
                                     CeilDiv(job.columns, job.panel_columns);
    RowQueue upcoming{{next.features, next.gradients},
                      {job.in_channels * SizeOf(job.type), job.out_channels * SizeOf(job.type)},
                      next.count,
                      static_cast<int>(CeilDiv(2 * next.count, blocks))};
    if (job.depthwise && job.columns < kLanes<T>) {  // a single sum, which stays in a register
      const Part step{static_cast<int>(job.columns)};
      Vector<T> total{};
      for (int i = 0; i < batch.count; ++i) {
        total +=
            batch.scales[i] * step.Get(Row(batch.features[i])) * step.Get(Row(batch.gradients[i]));
      }
      return Put(Load(batch.sums) + total, batch.sums);
    }
    if (job.depthwise) {
      Wide* const sums = batch.sums;
      for (int i = 0; i < batch.count; ++i) {
        upcoming.PrefetchShare();
        const T *const x = Row(batch.features[i]), *const g = Row(batch.gradients[i]);
        const Wide scale = batch.scales[i];
        TFSC_FOR_CHANNELS(
            T, job.columns,
            Put(Load(scratch + c) + scale * step.Get(x + c) * step.Get(g + c), scratch + c));
      }
      for (int64_t c = 0; c < job.width; ++c) sums[c] += std::exchange(scratch[c], 0);
      return;
    }

    if constexpr (std::is_same_v<Wide, float>) {
      if (job.skip_zeros)
        return BatchByChannel<T>(job, batch, upcoming, scratch).AddOuterProducts();
    }

    BlockSums<Wide> to;
    std::fill_n(to.scale, kBlockRows, Wide{1});
    if constexpr (kHasPairedProducts && std::is_same_v<T, Bfloat16>) {
      if (job.pair_up) {
        PairedBatch operands(job, batch, scratch);
        operands.upcoming = &upcoming;
        for (int64_t d = 0; d < job.depth; operands.first_channel = d) {
          const int count = NextBlockRows(job.depth - d);
          for (int r = 0; r < count; ++r, ++d) to.sums[r] = batch.sums + d * job.width;
          Multiply(count, operands, job.width, to);
        }
        return;
      }
    }

    const Wide *features[kBatchPairs], *gradients[kBatchPairs];
    const bool copy_features = !Pairs::kIsWide || HasLongRows(job);
    const bool copy_gradients = copy_features || IsScaled(job) || job.columns < job.padded_columns;
    // An odd number of cache lines, so that the rows spread over all the cache's sets.
    constexpr int64_t kLine = 64 / sizeof(Wide);
    const int64_t spare_step = (CeilDiv(job.in_channels + job.width, kLine) | 1) * kLine;
    for (int i = 0; i < batch.count; ++i) {
      Wide* const spare = scratch + i * spare_step;
      features[i] = copy_features ? spare + job.width : static_cast<const Wide*>(batch.features[i]);
      gradients[i] = copy_gradients ? spare : static_cast<const Wide*>(batch.gradients[i]);
      if (copy_features) CopyRow(Row(batch.features[i]), job.in_channels, spare + job.width);
      if (copy_gradients) Pairs::PadGradient(job, Row(batch.gradients[i]), batch.scales[i], spare);
    }

    for (int64_t group = 0; group < job.groups; ++group) {
      const int64_t column = group * job.padded_columns;
      for (int64_t d = 0; d < job.depth;) {
        const ChannelsTimesRows<Wide> operands{features, gradients,   group * job.depth + d,
                                               column,   batch.count, &upcoming};
        const int count = NextBlockRows(job.depth - d);
        for (int r = 0; r < count; ++r, ++d) to.sums[r] = batch.sums + d * job.width + column;
        Multiply(count, operands, job.padded_columns, to);
      }
    }
  }
};
