// What every processor of the architecture has: SSE2 on x86-64, NEON on Arm.
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {
namespace {

using Level = int16_t;

#ifdef __aarch64__
constexpr char kName[] = "neon";
#define TFSC_ADD_DOTS(sums, left, right)                                                       \
  sums += vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)left), vget_low_s16((int16x8_t)right)), \
                     vmull_high_s16((int16x8_t)left, (int16x8_t)right))
#include "cc/cpu/simd/neon.inc"
#else
constexpr char kName[] = "sse2";
constexpr int kVectorBytes = 16;
constexpr int kBlockVectors = 2;
#define TFSC_ADD_DOTS(sums, left, right) \
  sums += (Integers)_mm_madd_epi16((__m128i)left, (__m128i)right)
#endif

#include "cc/cpu/simd/kernels.inc"
// Last, since it builds on those.
#include "cc/cpu/simd/integer.inc"

}  // namespace

extern const InstructionSet kBaseline{
    kName,           &kKernels<Float16>, &kKernels<Bfloat16>, &kKernels<float>, &kKernels<double>,
    &kIntegerKernels};

}  // namespace tfsc::cpu
