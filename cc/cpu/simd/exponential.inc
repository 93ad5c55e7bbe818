// Powers of two, for arguments that are at most about zero.

// 2^f for f from -1/2 to 1/2. The float polynomial is a minimax fit, within 1e-7.
TFSC_INLINE Vector<float> PowerOfFraction(Vector<float> f) {
  constexpr float kTerms[] = {1.326472690e-3f, 9.671512661e-3f, 5.550733744e-2f,
                              2.402224208e-1f, 6.931469776e-1f, 1};
  Vector<float> sum = Broadcast(kTerms[0]);
  TFSC_UNROLL
  for (int i = 1; i < 6; ++i) sum = MultiplyAdd(sum, f, Broadcast(kTerms[i]));
  return sum;
}

TFSC_INLINE Vector<double> PowerOfFraction(Vector<double> f) {
  Vector<double> sum = Broadcast(1.0);
  TFSC_UNROLL
  for (int i = 12; i > 0; --i) sum = MultiplyAdd(sum, f * (1 / kLog2OfE / i), Broadcast(1.0));
  return sum;
}

// What would be subnormal may be 0. NaN stays NaN.
template <class Wide>
TFSC_INLINE Vector<Wide> PowerOfTwo(Vector<Wide> x) {
#ifdef TFSC_SCALE_BY_POWER
  if constexpr (std::is_same_v<Wide, float>) {
    const Vector<float> fraction = TFSC_FRACTION(x);
    return TFSC_SCALE_BY_POWER(PowerOfFraction(fraction), x - fraction);
  }
#endif
  using Bits = typename VectorType<std::conditional_t<sizeof(Wide) == 4, uint32_t, uint64_t>,
                                   kVectorBytes>::Type;
  constexpr int kDigits = std::numeric_limits<Wide>::digits - 1;
  constexpr Wide kBias = std::numeric_limits<Wide>::max_exponent - 1;
  // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
  constexpr Wide kShifter = Wide(uint64_t{3} << (kDigits - 1)) + kBias;
  x = x < -kBias ? Broadcast(-kBias) : x;
  const Vector<Wide> shifted = x + kShifter;
  return PowerOfFraction(x - (shifted - kShifter)) * (Vector<Wide>)((Bits)shifted << kDigits);
}
