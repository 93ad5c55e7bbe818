// What AVX2 with and without dot products share.
constexpr int kVectorBytes = 32;
constexpr int kBlockVectors = 2;
#define TFSC_FUSED_FLOATS _mm256_fmadd_ps
#define TFSC_FUSED_DOUBLES _mm256_fmadd_pd
// There is a masked store too, but AMD's is slower than a store for each lane.
#define TFSC_LOAD_WORDS(from, mask) _mm256_maskload_ps((const float*)from, (__m256i)mask)
#define TFSC_STREAM _mm256_stream_ps
#define TFSC_NONZERO_LANES(values) _mm256_movemask_ps((__m256)(values != 0))
#define TFSC_SIGNS_OF_WORDS(x) _mm256_movemask_ps((__m256)x)
#define TFSC_SIGNS_OF_DOUBLE_WORDS(x) _mm256_movemask_pd((__m256d)x)
#define TFSC_WIDEN_HALVES(bits) _mm256_cvtph_ps((__m128i)bits)
#define TFSC_NARROW_TO_HALVES(values) _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
