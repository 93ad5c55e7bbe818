#ifdef __x86_64__
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {

TFSC_BEGIN_TARGET("avx2,fma,f16c,bmi")
namespace {

using Level = int16_t;  // the instruction for bytes saturates
#define TFSC_ADD_DOTS(sums, left, right) \
  sums += (Integers)_mm256_madd_epi16((__m256i)left, (__m256i)right)
#include "cc/cpu/simd/avx2.inc"
#include "cc/cpu/simd/kernels.inc"
// Last, since it builds on those.
#include "cc/cpu/simd/integer.inc"

}  // namespace
TFSC_END_TARGET

extern const InstructionSet kAvx2{"avx2",           &kKernels<Float16>, &kKernels<Bfloat16>,
                                  &kKernels<float>, &kKernels<double>,  &kIntegerKernels};

}  // namespace tfsc::cpu
#endif
