// Convolution with an int8 filter. The including file defines `Level`, the type in which a
// quantized feature is stored, and TFSC_ADD_DOTS. Each of that instruction's lanes multiplies the
// levels in one word by the weights in another, and adds them up.

class IntegerConvolution final : public IntegerKernels {
  using Integers = VectorType<int32_t, kVectorBytes>::Type;
  using V = Vector<float>;
  using Weight = std::make_signed_t<Level>;
  static constexpr int kPerWord = 4 / sizeof(Level), kStep = kLanes<float>;
  // Bytes cannot hold both kinds of row, so one kind is shifted.
  static constexpr int kOffset = sizeof(Level) > 1 ? 0 : std::is_signed_v<Level> ? -128 : 128;

 public:
  int channels_in_a_word() const override { return kPerWord; }

  void QuantizeRows(const IntegerJob& job, int64_t begin, int64_t end) const override {
    if (job.type == FloatType::kFloat16) return Quantize<Float16>(job, begin, end);
    if (job.type == FloatType::kBfloat16) return Quantize<Bfloat16>(job, begin, end);
    Quantize<float>(job, begin, end);
  }

  void Pack(const IntegerJob& shared_job, const int8_t* matrix, uint32_t* to) const override {
    const IntegerJob job = shared_job;
    uint32_t* const corrections = to + job.steps * job.width;
    std::fill_n(corrections, 2 * job.width, 0);
    const std::vector<int8_t> zeros(job.columns);
    std::vector<Weight> words(job.width * kPerWord);
    for (int64_t step = 0; step < job.steps; ++step) {
      const int8_t* rows[kPerWord];
      for (int64_t i = 0, d = step * kPerWord; i < kPerWord; ++i, ++d) {
        rows[i] = d < job.depth ? matrix + d * job.columns : zeros.data();
      }
      Interleave(rows, job.columns, words.data(), corrections);
      for (int64_t first = 0; first < job.width; first += kPanelColumns<float>) {
        const int64_t columns = std::min<int64_t>(kPanelColumns<float>, job.width - first);
        TFSC_UNROLL
        for (int c = 0; c < kPanelColumns<float>; c += kStep) {
          if (c >= columns) break;
          std::memcpy(to + first * job.steps + step * columns + c, &words[(first + c) * kPerWord],
                      kVectorBytes);
        }
      }
    }
  }

  void SumTile(const IntegerJob& shared_job, int64_t t, float* sums) const override {
    const IntegerJob job = shared_job;
    const Tile& tile = job.tiles->tiles[t];
    const int32_t* const inputs = tile.input.data();
    const uint16_t* const slots = tile.slot.data();
    const int64_t last = tile.input.size() - 1;
    Block block{};
    block.steps = job.steps;
    int64_t pair = 0;
    for (const Tile::Segment& segment : tile.segments) {
      block.panels = job.packed_words + segment.element * job.matrix_words();
      const uint32_t* const corrections = block.panels + job.steps * job.width;
      while (pair < segment.end) {
        const int count = NextBlockRows(segment.end - pair);
        for (int r = 0; r < count; ++r, ++pair) {
          const int64_t input = inputs[pair], later = inputs[std::min(pair + 2 * kBlockRows, last)];
          PrefetchRow(job.quantized + later * job.row_words, job.row_words);
          __builtin_prefetch(job.rows + later);
          block.rows[r] = job.quantized + input * job.row_words;
          block.starts[r] = corrections + (job.rows[input].offset ? 0 : job.width);
          block.scales[r] = job.rows[input].scale;
          block.sums[r] = sums + slots[pair] * job.width;
        }
        MultiplyRows(count, block, job.width);
      }
    }
  }

 private:
  struct Block {
    const uint32_t *rows[kBlockRows], *starts[kBlockRows], *panels;
    float *sums[kBlockRows], scales[kBlockRows];
    int64_t steps;
  };

  static TFSC_INLINE Integers Get(const uint32_t* from) {
    Integers values;
    std::memcpy(&values, from, sizeof values);
    return values;
  }

  // A word for each column. Compilers turn these plain loops into shuffles.
  static TFSC_INLINE void Interleave(const int8_t* const (&rows)[kPerWord], int64_t columns,
                                     Weight* __restrict words, uint32_t* __restrict corrections) {
    for (int64_t c = 0; c < columns; ++c) {
      int16_t sum = 0;
      for (int i = 0; i < kPerWord; ++i) sum += words[c * kPerWord + i] = rows[i][c];
      if (kOffset) corrections[c] -= sum * kOffset;
    }
  }

  template <int kBytes = kVectorBytes>
  static TFSC_INLINE int32_t Greatest(typename VectorType<int32_t, kBytes>::Type values) {
    if constexpr (kBytes == 8) {
      return std::max(values[0], values[1]);
    } else {
      typename VectorType<int32_t, kBytes / 2>::Type halves[2];
      std::memcpy(halves, &values, kBytes);
      return Greatest<kBytes / 2>(halves[0] > halves[1] ? halves[0] : halves[1]);
    }
  }

  template <class T>
  static void Quantize(const IntegerJob& shared_job, int64_t begin, int64_t end) {
    const IntegerJob job = shared_job;
    for (int64_t row = begin; row < end; ++row) {
      const T* const x = static_cast<const T*>(job.features) + row * job.depth;
      // Magnitudes sort as their bits do, with NaN on top.
      Integers sizes{}, negatives{};
      TFSC_FOR_CHANNELS(T, job.depth, {
        const V values = step.Get(x + c);
        const Integers size = (Integers)values & INT32_MAX;
        sizes = size > sizes ? size : sizes;
        negatives = values < 0 ? Integers{} + 1 : negatives;
      });
      const int32_t bits = Greatest(sizes);
      const bool is_signed = Greatest(negatives);
      float top;
      std::memcpy(&top, &bits, sizeof top);
      const float levels = is_signed ? 127 : 255;
      const bool is_usual = top > kLeastQuantized && top < INFINITY;
      const int32_t offset = is_signed == (kOffset > 0) ? kOffset : 0;
      // A row that is not finite gets the scale NaN, so that a diverged network shows it.
      const float scale = is_usual ? top / levels : top - top;
      job.rows[row] = {scale * PairAccess<float>::ScaleAt(job.input_scale, row), offset};
      const V factor = Broadcast(is_usual ? levels / top : 0);
      Level* const to = reinterpret_cast<Level*>(job.quantized + row * job.row_words);
      TFSC_FOR_CHANNELS(T, job.depth, {
        V scaled = step.Get(x + c) * factor;
        TFSC_ROUND_NOW(scaled);
        // Adding this rounds to an integer, which is then in the lowest bits.
        const Words rounded = (Words)(scaled + 12582912.f) + uint32_t(offset);
        const auto stored =
            __builtin_convertvector(__builtin_convertvector(rounded, HalfWords),
                                    typename VectorType<Level, kStep * sizeof(Level)>::Type);
        std::memcpy(to + c, &stored, sizeof stored);
      });
    }
  }

  template <int kRows, int kVectors>
  static TFSC_INLINE void MultiplyPanels(const Block& given, int64_t column, int64_t columns) {
    for (; column + kVectors * kStep <= columns; column += kVectors * kStep) {
      Integers block[kRows][kVectors];
      TFSC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          block[r][v] = kOffset ? Get(given.starts[r] + column + v * kStep) : Integers{};
        }
      }
      const uint32_t* right = given.panels + column * given.steps;
      int64_t d = 0;
      do {
        Integers weights[kVectors];
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v, right += kStep) weights[v] = Get(right);
        TFSC_UNROLL
        for (int r = 0; r < kRows; ++r) {
          int32_t word;
          std::memcpy(&word, given.rows[r] + d, sizeof word);
          const Integers left = Integers{} + word;
          TFSC_UNROLL
          for (int v = 0; v < kVectors; ++v) TFSC_ADD_DOTS(block[r][v], left, weights[v]);
        }
      } while (++d != given.steps);
      TFSC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        float* const sums = given.sums[r] + column;
        const V scale = Broadcast(given.scales[r]);
        TFSC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const V values = __builtin_convertvector(block[r][v], V);
          Put(MultiplyAdd(values, scale, Load(sums + v * kStep)), sums + v * kStep);
        }
      }
    }
    if constexpr (kVectors > 1) MultiplyPanels<kRows, kVectors - 1>(given, column, columns);
  }

  template <int kRows = kBlockRows>
  static __attribute__((noinline)) void MultiplyRows(int count, const Block& block,
                                                     int64_t columns) {
    if constexpr (kRows > 1) {
      if (count < kRows) return MultiplyRows<kRows - 1>(count, block, columns);
    }
    MultiplyPanels<kRows, kBlockVectors>(block, 0, columns);
  }
};

constexpr IntegerConvolution kIntegerKernels{};
