// A second micro-kernel, for features after a ReLU: one row times a wide panel, leaving out the
// row's zeros. Its sums have the register block's bits, as long as the panel is finite.

#ifdef TFSC_NONZERO_LANES
constexpr bool kHasNonzeroBlock = true;
#else
constexpr bool kHasNonzeroBlock = false;
#define TFSC_NONZERO_LANES(values) 0
#endif

// A bit for each of up to 64 values that is not zero. NaN has one.
template <class T>
TFSC_INLINE uint64_t NonzeroBits([[maybe_unused]] const T* values, int count) {
  uint64_t bits = 0;
  TFSC_FOR_CHANNELS(T, count, (void)step,
                    bits |= uint64_t(TFSC_NONZERO_LANES(step.Get(values + c))) << c);
  return bits;
}

template <int kVectors>
struct NonzeroBlock {
  static constexpr int kColumns = kVectors * kLanes<float>;

  // From zero, or from what `Suspend` left.
  TFSC_INLINE void Start(const float* from = nullptr) {
    if (from) {
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = Load(from + v * kLanes<float>);
    } else {
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = Vector<float>{};
    }
  }

  // left[d * left_step] * panel[d] for each bit d.
  TFSC_INLINE void Add(uint64_t bits, const float* left, int64_t left_step, const float* panel) {
    for (; bits; bits &= bits - 1) {
      const uint64_t d = __builtin_ctzll(bits);
      const float factor = left[d * left_step], *right = panel + d * kColumns;
      asm("" : "+r"(right));  // or GCC keeps each vector's offset in a register, and runs out
      TFSC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] += factor * Load(right + v * kLanes<float>);
    }
  }

  TFSC_INLINE void Suspend(float* to) const {
    TFSC_UNROLL
    for (int v = 0; v < kVectors; ++v) Put(sums[v], to + v * kLanes<float>);
  }

  TFSC_INLINE void AddTo(float* to, float scale) const {
    TFSC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Put(Load(to + v * kLanes<float>) + scale * sums[v], to + v * kLanes<float>);
    }
  }

  Vector<float> sums[kVectors];
};

// Calls work.Run<kVectors>() with the number of vectors in `columns`.
template <int kVectors = kWidePanelVectors, class Work>
TFSC_INLINE void WithWidePanel([[maybe_unused]] int64_t columns,
                               [[maybe_unused]] const Work& work) {
  if constexpr (kHasNonzeroBlock && kVectors >= kLeastWidePanelVectors) {
    if (columns == kVectors * kLanes<float>) return work.template Run<kVectors>();
    WithWidePanel<kVectors - 1>(columns, work);
  }
}
