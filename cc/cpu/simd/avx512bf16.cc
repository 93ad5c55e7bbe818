#ifdef __x86_64__
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {

TFSC_BEGIN_TARGET("avx512bf16,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c,bmi")
namespace {
#define TFSC_ADD_PAIRED_PRODUCTS(sums, left, right) \
  _mm512_dpbf16_ps(sums, (__m512bh)left, (__m512bh)right)
#include "cc/cpu/simd/avx512.inc"
#include "cc/cpu/simd/kernels.inc"
}  // namespace
TFSC_END_TARGET

extern const InstructionSet kAvx512;
extern const IntegerKernels* const kAvx512Dots;
extern const InstructionSet kAvx512Bf16{"avx512bf16",    kAvx512.float16, &kKernels<Bfloat16>,
                                        kAvx512.float32, kAvx512.float64, kAvx512Dots};

}  // namespace tfsc::cpu
#endif
