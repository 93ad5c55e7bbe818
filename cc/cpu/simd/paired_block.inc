// The register block for processors that multiply two bfloat16 values in each lane at once.

#ifdef TFSC_ADD_PAIRED_PRODUCTS
constexpr bool kHasPairedProducts = true;
#else
constexpr bool kHasPairedProducts = false;
#define TFSC_ADD_PAIRED_PRODUCTS(sums, left, right) (sums)
#endif

// Here a step in depth is two channels, which share one word.
struct PairedRowsTimesPanels {
  const Bfloat16* rows[kBlockRows];
  const float* panels;
  int64_t depth;

  TFSC_INLINE void BeforeBlock() const {}
  TFSC_INLINE Words Left(int r, int64_t d) const {
    uint32_t two;
    std::memcpy(&two, rows[r] + 2 * d, sizeof two);
    return Words{} + two;
  }
  TFSC_INLINE const float* Right(int64_t column, int columns, int64_t d) const {
    return panels + column * depth + d * columns;
  }
};

TFSC_INLINE Vector<float> AddProducts(Vector<float> sums, [[maybe_unused]] Words left,
                                      [[maybe_unused]] Vector<float> right) {
  return TFSC_ADD_PAIRED_PRODUCTS(sums, left, right);
}

// Pairs the rows of a packed matrix of bfloat16 values, within its own first half.
TFSC_INLINE void PairUpRows(const ConvJob<float>& job, float* matrix) {
  const float* from = matrix;
  for (int64_t first = 0; first < job.width; first += job.PanelColumns(first)) {
    const int64_t columns = job.PanelColumns(first);
    for (int64_t d = 0; d < job.depth; d += 2, from += 2 * columns, matrix += columns) {
      for (int64_t c = 0; c < columns; c += kLanes<float>) {
        const Words even = (Words)Load(from + c);
        const Words odd = (Words)Load(from + columns + c);
        Put((Vector<float>)(even >> 16 | odd), matrix + c);
      }
    }
  }
}
