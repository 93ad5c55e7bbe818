// Attention for one head of one segment, in the wide type.
//
// Queries lie along a vector's lanes, so a softmax needs no sum across lanes, and a head may have
// any width. Keys and values are only ever broadcast, so they need no transposing.

#ifdef __aarch64__
constexpr int kQueryVectors = 4;
#else
constexpr int kQueryVectors = kVectorBytes == 64 ? 4 : kVectorBytes == 32 ? 3 : 2;
#endif

// A matrix whose values are broadcast.
template <class Wide>
struct Strided {
  const Wide* values;
  int64_t row_step, depth_step;
};

// to[r] = keep * to[r] + sum over d of left(r, d) * right[d], for kRows rows of kVectors vectors.
// With kAdd false, `to` is not read; with `keep` null, it is kept whole.
template <int kRows, int kVectors, bool kAdd, class Wide>
TFSC_INLINE void MultiplyRows(Strided<Wide> left, const Wide* right, int64_t step, int64_t depth,
                              const Vector<Wide>* keep, Wide* to) {
  Vector<Wide> block[kRows][kVectors];
  TFSC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TFSC_UNROLL
    for (int v = 0; v < kVectors; ++v) block[r][v] = Vector<Wide>{};
  }
  do {
    Vector<Wide> factors[kVectors];
    TFSC_UNROLL
    for (int v = 0; v < kVectors; ++v) factors[v] = Load(right + v * kLanes<Wide>);
    TFSC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector<Wide> value = Broadcast(left.values[r * left.row_step]);
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) block[r][v] = MultiplyAdd(value, factors[v], block[r][v]);
    }
    left.values += left.depth_step;
    right += step;
  } while (--depth > 0);
  TFSC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TFSC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Wide* const place = to + r * step + v * kLanes<Wide>;
      if (kAdd) {
        block[r][v] =
            keep ? MultiplyAdd(Load(place), keep[v], block[r][v]) : Load(place) + block[r][v];
      }
      Put(block[r][v], place);
    }
  }
}

// kVectors vectors of queries, against all the keys.
template <class Wide, int kVectors>
struct QueryBlock {
  using V = Vector<Wide>;
  using Scratch = AttentionScratch<Wide>;
  static constexpr int kQueries = kVectors * kLanes<Wide>;
  static constexpr int kRows = 4;
  static_assert(kQueries <= Scratch::kMostQueries && Scratch::kKeyMultiple == 2 * kRows);

  // Reads `query_columns`. Leaves the outputs in `sum_columns`, and fills `log_sums`.
  static __attribute__((noinline)) void Forward(const Scratch& at, int64_t keys) {
    V largest[kVectors], totals[kVectors] = {};
    for (V& each : largest) each = Broadcast(std::numeric_limits<Wide>::lowest());
    std::fill_n(at.sum_columns, at.padded * kQueries, Wide{0});
    Wide* const weights = at.weights;
    for (int64_t first = 0; first < keys; first += Scratch::kBlockKeys) {
      const int64_t count = std::min(Scratch::kBlockKeys, keys - first);
      Dots(at, at.keys + first * at.padded, count, at.query_columns, at.weights);
      V keep[kVectors], sums[kVectors] = {};
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) keep[v] = largest[v];
      for (int64_t key = 0; key < count; ++key) {
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const V score = Load(Cell(weights, key, v));
          largest[v] = Larger(score, largest[v]);
        }
      }
      for (int64_t key = 0; key < count; ++key) {
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Wide* const cell = Cell(weights, key, v);
          const V weight = PowerOfTwo<Wide>(Load(cell) - largest[v]);
          sums[v] += weight;
          Put(weight, cell);
        }
      }
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        keep[v] = PowerOfTwo<Wide>(keep[v] - largest[v]);
        totals[v] = MultiplyAdd(totals[v], keep[v], sums[v]);
      }
      AddWeighted(at, at.values + first * at.padded, count, at.weights, keep);
    }
    for (int v = 0; v < kVectors; ++v) {
      const V inverse = 1 / totals[v];
      for (int64_t d = 0; d < at.width; ++d) {
        Put(Load(Cell(at.sum_columns, d, v)) * inverse, Cell(at.sum_columns, d, v));
      }
      for (int i = 0; i < kLanes<Wide>; ++i) {
        at.log_sums[v * kLanes<Wide> + i] = largest[v][i] + std::log2(totals[v][i]);
      }
    }
  }

  // Reads both layouts of the queries and their gradients, `log_sums` and `dots`. Adds to the keys'
  // and values' gradients, and leaves the queries' in `sum_columns`. Those and the keys' lack their
  // last factor.
  static __attribute__((noinline)) void Backward(const Scratch& at, int64_t queries,
                                                 int64_t first_key, int64_t end_key) {
    std::fill_n(at.sum_columns, at.padded * kQueries, Wide{0});
    for (int64_t first = first_key; first < end_key; first += Scratch::kBlockKeys) {
      const int64_t count = std::min(Scratch::kBlockKeys, end_key - first);
      const int64_t offset = first * at.padded;
      Dots(at, at.keys + offset, count, at.query_columns, at.weights);
      Dots(at, at.values + offset, count, at.gradient_columns, at.slopes);
      V log_sums[kVectors], dots[kVectors];
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        log_sums[v] = Load(Cell(at.log_sums, 0, v));
        dots[v] = Load(Cell(at.dots, 0, v));
      }
      Wide *const weights = at.weights, *const slopes = at.slopes;
      for (int64_t key = 0; key < count; ++key) {
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const V weight = PowerOfTwo<Wide>(Load(Cell(weights, key, v)) - log_sums[v]);
          Put(weight, Cell(weights, key, v));
          Put(weight * (Load(Cell(slopes, key, v)) - dots[v]), Cell(slopes, key, v));
        }
      }
      // The rows past `count` may be those of real keys, to which nothing must be added.
      const int64_t padding = (RoundUp(count, Scratch::kKeyMultiple) - count) * kQueries;
      std::fill_n(Cell(weights, count, 0), padding, Wide{0});
      std::fill_n(Cell(slopes, count, 0), padding, Wide{0});
      AddWeighted(at, at.keys + offset, count, slopes, nullptr);
      AddOverQueries(at, weights, count, at.gradient_rows, queries, at.value_gradients + offset);
      AddOverQueries(at, slopes, count, at.query_rows, queries, at.key_gradients + offset);
    }
  }

 private:
  static TFSC_INLINE Wide* Cell(Wide* matrix, int64_t row, int vector) {
    return matrix + row * kQueries + vector * kLanes<Wide>;
  }

  static TFSC_INLINE V Larger(V a, V b) { return a > b ? a : b; }

  // to[key][query] = rows[key] . columns[:, query]
  static __attribute__((noinline)) void Dots(const Scratch& at, const Wide* rows, int64_t count,
                                             const Wide* columns, Wide* to) {
    const int64_t padded = at.padded, width = at.width;
    for (int64_t key = 0; key < count; key += kRows) {
      MultiplyRows<kRows, kVectors, false, Wide>({rows + key * padded, padded, 1}, columns,
                                                 kQueries, width, nullptr, Cell(to, key, 0));
    }
  }

  // sum_columns[:, query] = keep * itself + sum over keys of rows[key] * weights[key][query]
  static __attribute__((noinline)) void AddWeighted(const Scratch& at, const Wide* rows,
                                                    int64_t count, const Wide* weights,
                                                    const V* keep) {
    for (int64_t d = 0; d < at.width; d += kRows) {
      MultiplyRows<kRows, kVectors, true, Wide>({rows + d, 1, at.padded}, weights, kQueries, count,
                                                keep, Cell(at.sum_columns, d, 0));
    }
  }

  // to[key] += sum over queries of weights[key][query] * rows[query]
  static __attribute__((noinline)) void AddOverQueries(const Scratch& at, const Wide* weights,
                                                       int64_t count, const Wide* rows,
                                                       int64_t queries, Wide* to) {
    const int64_t padded = at.padded, width = at.width;
    for (int64_t key = 0; key < count; key += 2 * kRows) {
      for (int64_t d = 0; d < width; d += kLanes<Wide>) {
        MultiplyRows<2 * kRows, 1, true, Wide>({weights + key * kQueries, kQueries, 1}, rows + d,
                                               padded, queries, nullptr, to + key * padded + d);
      }
    }
  }
};
