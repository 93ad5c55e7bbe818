// What the instruction sets with AVX-512 share.
constexpr int kVectorBytes = 64;
constexpr int kBlockVectors = 4;
#define TFSC_FUSED_FLOATS _mm512_fmadd_ps
#define TFSC_FUSED_DOUBLES _mm512_fmadd_pd
#define TFSC_LOAD_BYTES(from, bytes) _mm512_maskz_loadu_epi8(~uint64_t{0} >> (64 - (bytes)), from)
#define TFSC_STORE_BYTES(to, bytes, values) \
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - (bytes)), (__m512i)values)
#define TFSC_STREAM _mm512_stream_ps
#define TFSC_NONZERO_LANES(values) _mm512_cmp_ps_mask(values, __m512{}, _CMP_NEQ_UQ)
#define TFSC_SIGNS_OF_WORDS(x) _mm512_movepi32_mask((__m512i)x)
#define TFSC_SIGNS_OF_DOUBLE_WORDS(x) _mm512_movepi64_mask((__m512i)x)
// The masked forms, with every lane on: GCC 12 warns about its own unmasked ones.
#define TFSC_FRACTION(x) \
  _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define TFSC_SCALE_BY_POWER(x, power) _mm512_maskz_scalef_ps(0xffff, x, power)
#define TFSC_WIDEN_HALVES(bits) _mm512_maskz_cvtph_ps(0xffff, (__m256i)bits)
#define TFSC_NARROW_TO_HALVES(values) \
  _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT)
