#ifdef __x86_64__
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {

TFSC_BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c,bmi")
namespace {
using Level = int16_t;
#define TFSC_ADD_DOTS(sums, left, right) \
  sums += (Integers)_mm512_madd_epi16((__m512i)left, (__m512i)right)
#include "cc/cpu/simd/avx512.inc"
#include "cc/cpu/simd/kernels.inc"
// Last, since it builds on those.
#include "cc/cpu/simd/integer.inc"
}  // namespace
TFSC_END_TARGET

extern const InstructionSet kAvx512{"avx512",         &kKernels<Float16>, &kKernels<Bfloat16>,
                                    &kKernels<float>, &kKernels<double>,  &kIntegerKernels};

}  // namespace tfsc::cpu
#endif
