// What NEON with and without dot products share.
constexpr int kVectorBytes = 16;
constexpr int kBlockVectors = 3;
#define TFSC_FUSED_FLOATS(a, b, c) vfmaq_f32(c, a, b)
#define TFSC_FUSED_DOUBLES(a, b, c) vfmaq_f64(c, a, b)
#define TFSC_WIDEN_HALVES(bits) vcvt_f32_f16((float16x4_t)bits)
#define TFSC_NARROW_TO_HALVES(values) vcvt_f16_f32(values)
