// One tile of a convolution, or of its edge-scale gradient.

template <class T>
class ConvolutionKernels : public Kernels<WideOf<T>> {
  using Wide = WideOf<T>;
  using Job = ConvJob<Wide>;
  using Pairs = PairAccess<T>;

 public:
  int lanes() const override { return kLanes<T>; }
  int panel_columns() const override { return kPanelColumns<Wide>; }
  bool can_skip_zeros() const override { return kSkipsZeros; }
  bool can_pair_up() const override { return kPairsUp; }

  double NonzeroShare(const void* features, int64_t rows, int64_t channels) const override {
    const int64_t samples = std::min<int64_t>(rows, 64);
    Vector<T> counts{};
    for (int64_t i = 0; i < samples; ++i) {
      const T* const row = static_cast<const T*>(features) + rows * i / samples * channels;
      TFSC_FOR_CHANNELS(T, channels, counts = step.Get(row + c) != 0 ? counts + 1 : counts);
    }
    double count = 0;
    for (int i = 0; i < kLanes<T>; ++i) count += counts[i];
    return count / std::max<int64_t>(samples * channels, 1);
  }

  void FindNonzeros(const Job& job, int64_t begin, int64_t end, uint64_t* bits) const override {
    if constexpr (kSkipsZeros) {
      const int64_t depth = job.depth, rows = job.tiles->inputs, run = job.nonzero_depth;
      for (int64_t row = begin; row < end; ++row) {
        const T* const x = Pairs::Features(job, row);
        for (int64_t d = 0, place = row; d < depth; d += run, place += rows) {
          bits[place] = NonzeroBits(x + d, std::min(run, depth - d));
        }
      }
    }
  }

  bool Pack(const Job& job, const Wide* matrix, Wide* to) const override {
    const bool transposed = job.transpose_filter && !job.depthwise;
    const int64_t depth = job.depth, in_channels = job.in_channels;
    Vector<Wide> zeros{};
    for (int64_t group = 0; group < job.groups; ++group) {
      const Wide* const from = matrix + group * (transposed ? depth : job.columns);
      for (int64_t first = 0; first < job.columns; first += job.PanelColumns(first)) {
        const int64_t padded = job.PanelColumns(first),
                      real = std::min(padded, job.columns - first);
        for (int64_t d = 0; d < depth; ++d, to += padded) {
          if (transposed) {
            for (int64_t c = 0; c < real; ++c) to[c] = from[(first + c) * in_channels + d];
          }
          const Wide* const row = transposed ? to : from + d * job.out_channels + first;
          TFSC_FOR_CHANNELS(Wide, real, {
            Vector<Wide> values = step.Get(row + c);
            // Paired products need this, so it holds for every width and on every processor.
            if constexpr (std::is_same_v<T, Bfloat16>) values = Rounded<T>(values);
            Put(values, to + c);
            zeros = values - values != 0 ? values : zeros;
          });
        }
      }
    }
    if constexpr (kPairsUp) {
      if (job.pair_up) PairUpRows(job, to - job.matrix_size());
    }
    for (int i = 0; i < kLanes<Wide>; ++i) {
      if (zeros[i] != 0) return false;
    }
    return true;
  }

  void FinishSums(const Job& job, int64_t t, Wide* sums, void* output) const override {
    FinishTile(job, t, sums, static_cast<T*>(output));
  }

  void ConvolveTile(const Job& job, int64_t t, Wide* scratch, void* output) const override {
    const bool plain = job.groups == 1 && !job.input_scale && !job.edge_scale;
    if (job.skip_zeros) {
      if constexpr (kSkipsZeros) {
        Wide* const suspended = scratch + job.tiles->tile_rows * job.width;
        for (int64_t column = 0; column < job.width; column += job.PanelColumns(column)) {
          WithWidePanel(job.PanelColumns(column),
                        PanelOfTile<T>{job, job.tiles->tiles[t], column, scratch, suspended});
        }
      }
    } else if (job.depthwise) {
      SumDepthwiseTile(job, t, scratch);
    } else if (job.pair_up) {
      SumTileInPairs(job, t, scratch);
    } else {
      plain ? SumTile<true>(job, t, scratch) : SumTile<false>(job, t, scratch);
    }
    FinishTile(job, t, scratch, static_cast<T*>(output));
  }

  void EdgeScaleGradient(const Job& job, int64_t t, Wide* scratch, Wide* gradient) const override {
    const Tile& tile = job.tiles->tiles[t];
    Wide* const upstream = scratch + kBlockRows * job.width;
    Wide* const widened = upstream + job.width;
    RowsTimesPanels<Wide> operands{{}, nullptr, job.depth};
    BlockSums<Wide> to;
    int64_t pair = 0;
    for (const Tile::Segment& segment : tile.segments) {
      operands.panels = job.packed_filter + segment.element * job.matrix_size();
      while (pair < segment.end) {
        const int count = NextBlockRows(segment.end - pair);
        for (int r = 0; r < count; ++r) {
          operands.rows[r] = InputRow(job, tile, pair + r, widened + r * job.in_channels);
          PrefetchRow(Pairs::Gradient(job, job.tiles->OutputRow(t, tile.slot[pair + r])),
                      job.out_channels);
          to.sums[r] = scratch + r * job.width;
          to.scale[r] = Pairs::ScaleAt(job.input_scale, tile.input[pair + r]);
        }
        std::fill_n(scratch, count * job.width, Wide{0});
        MultiplyGroups(job, count, operands, to);
        for (int r = 0; r < count; ++r, ++pair) {
          const int64_t row = job.tiles->OutputRow(t, tile.slot[pair]);
          Pairs::PadGradient(job, Pairs::Gradient(job, row), Pairs::ScaleAt(job.output_scale, row),
                             upstream);
          gradient[tile.edge[pair]] = Dot(to.sums[r], upstream, job.width);
        }
      }
    }
  }

 private:
  static constexpr int kPairsAhead = 2 * kBlockRows;

  static constexpr bool kSkipsZeros = kHasNonzeroBlock && std::is_same_v<Wide, float>;
  static constexpr bool kPairsUp = kHasPairedProducts && std::is_same_v<T, Bfloat16>;

  static void SumTileInPairs(const Job& job, int64_t t, Wide* scratch) {
    if constexpr (kPairsUp) {
      const Tile& tile = job.tiles->tiles[t];
      PairedRowsTimesPanels operands{{}, nullptr, job.depth / 2};
      BlockSums<Wide> to;
      int64_t pair = 0;
      for (const Tile::Segment& segment : tile.segments) {
        operands.panels = job.packed_filter + segment.element * job.matrix_size();
        while (pair < segment.end) {
          const int count = NextBlockRows(segment.end - pair);
          for (int r = 0; r < count; ++r, ++pair) {
            operands.rows[r] = StoredRow(job, tile, pair);
            to.sums[r] = scratch + tile.slot[pair] * job.width;
            to.scale[r] = Pairs::PairScale(job, tile, pair);
          }
          Multiply(count, operands, job.width, to);
        }
      }
    }
  }

  static void SumDepthwiseTile(const Job& shared_job, int64_t t, Wide* scratch) {
    const Job job = shared_job;  // a copy that no store can alias
    const Tile& tile = job.tiles->tiles[t];
    const int32_t* const inputs = tile.input.data();
    const uint16_t* const slots = tile.slot.data();
    const bool is_short = !job.input_scale && !job.edge_scale && job.columns < kLanes<T>;
    int64_t pair = 0;
    for (const auto [element, end] : tile.segments) {
      const Wide* const weights = job.packed_filter + element * job.width;
      // With less than a vector, the loop over the channels would cost more than they do.
      for (const Part step{static_cast<int>(job.columns)}; is_short && pair < end; ++pair) {
        Wide* const sums = scratch + slots[pair] * kLanes<T>;
        Put(Load(sums) + step.Get(Pairs::Features(job, inputs[pair])) * Load(weights), sums);
      }
      for (; pair < end; ++pair) {
        AddDepthwise(job, StoredRow(job, tile, pair), weights, Pairs::PairScale(job, tile, pair),
                     scratch + slots[pair] * job.width);
      }
    }
  }

  template <class Stored>
  static TFSC_INLINE void AddDepthwise(const Job& job, const Stored* row, const Wide* weights,
                                       Wide scale, Wide* sums) {
    TFSC_FOR_CHANNELS(
        T, job.columns,
        Put(Load(sums + c) + scale * step.Get(row + c) * Load(weights + c), sums + c));
  }

  // kPlain leaves out what most layers do not use. With few channels, that is felt.
  template <bool kPlain>
  static void SumTile(const Job& shared_job, int64_t t, Wide* scratch) {
    const Job job = shared_job;  // a copy that no store can alias
    const Tile& tile = job.tiles->tiles[t];
    const uint16_t* const slots = tile.slot.data();
    Wide* const widened = scratch + job.tiles->tile_rows * job.width;
    RowsTimesPanels<Wide> operands{{}, nullptr, job.depth};
    BlockSums<Wide> to;
    std::fill_n(to.scale, kBlockRows, Wide{1});
    int64_t pair = 0;
    for (const Tile::Segment& segment : tile.segments) {
      operands.panels = job.packed_filter + segment.element * job.matrix_size();
      while (pair < segment.end) {
        const int count = NextBlockRows(segment.end - pair);
        for (int r = 0; r < count; ++r, ++pair) {
          operands.rows[r] = InputRow(job, tile, pair, widened + r * job.in_channels);
          to.sums[r] = scratch + slots[pair] * job.width;
          if (!kPlain) to.scale[r] = Pairs::PairScale(job, tile, pair);
        }
        kPlain ? Multiply(count, operands, job.width, to)
               : MultiplyGroups(job, count, operands, to);
      }
    }
  }

  static TFSC_INLINE const T* StoredRow(const Job& job, const Tile& tile, int64_t pair) {
    const int64_t later = std::min(pair + kPairsAhead, tile.input.size() - 1);
    PrefetchRow(Pairs::Features(job, tile.input[later]), job.in_channels);
    return Pairs::Features(job, tile.input[pair]);
  }

  static TFSC_INLINE const Wide* InputRow(const Job& job, const Tile& tile, int64_t pair,
                                          Wide* spare) {
    return Pairs::Widened(StoredRow(job, tile, pair), job.in_channels, spare);
  }

  static TFSC_INLINE void MultiplyGroups(const Job& job, int count,
                                         const RowsTimesPanels<Wide>& operands,
                                         const BlockSums<Wide>& to) {
    if (job.depthwise) {
      for (int r = 0; r < count; ++r) {
        AddDepthwise(job, operands.rows[r], operands.panels, to.scale[r], to.sums[r]);
      }
      return;
    }
    Multiply(count, operands, job.padded_columns, to);
    if (job.groups == 1) return;
    RowsTimesPanels<Wide> next = operands;
    BlockSums<Wide> next_to = to;
    for (int64_t group = 1; group < job.groups; ++group) {
      next.panels += job.depth * job.padded_columns;
      for (int r = 0; r < count; ++r) {
        next.rows[r] += job.depth;
        next_to.sums[r] += job.padded_columns;
      }
      Multiply(count, next, job.padded_columns, next_to);
    }
  }

  // The epilogue. It also zeroes the sums for the next tile, while they are in the nearest cache.
  static void FinishTile(const Job& shared_job, int64_t t, Wide* sums, T* output) {
    const Job job = shared_job;
    const Normalization then = job.then ? *job.then : Normalization{};
    const T* const residual = static_cast<const T*>(then.residual);
    T* const spare = reinterpret_cast<T*>(sums + job.tiles->tile_rows * job.width);
    const Wide* const filter_scale = static_cast<const Wide*>(job.filter_scale);
    const bool stream = job.stream_output && !job.then;
    const int64_t count = job.tiles->RowsIn(t);
    for (int64_t slot = 0; slot < count; ++slot) {
      const int64_t later = job.tiles->OutputRow(t, std::min(slot + kPairsAhead, count - 1));
      if (!job.stream_output) PrefetchRow<1>(output + later * job.out_channels, job.out_channels);
      if (residual) PrefetchRow(residual + later * job.out_channels, job.out_channels);
      const int64_t row = job.tiles->OutputRow(t, slot);
      const Vector<T> scale = Broadcast(Pairs::ScaleAt(job.output_scale, row));
      for (int64_t first = 0; first < job.out_channels; first += job.columns) {
        const Wide* bias = job.bias ? static_cast<const Wide*>(job.bias) + first : nullptr;
        T* const to = (job.then ? spare : output + row * job.out_channels) + first;
        TFSC_FOR_CHANNELS(T, job.columns, {
          Vector<T> values = Load(sums + c);
          Put(Vector<T>{}, sums + c);
          if (filter_scale) values *= step.Get(filter_scale + c);
          values = bias ? MultiplyAdd(values, scale, step.Get(bias + c)) : values * scale;
          if (job.relu) values = Relu(values);
          Emit(step, stream, to + c, values);
        });
        sums += job.padded_columns;
      }
      if (job.then) NormalizeRow(then, job.then_scale, row, spare, job.stream_output, output);
    }
    if (job.stream_output) FinishStreaming();
  }
};
