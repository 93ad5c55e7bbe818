#ifdef __x86_64__
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {

TFSC_BEGIN_TARGET("avx512vnni,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c,bmi")
namespace {
using Level = uint8_t;
// As assembly, since GCC 12 copies the sums to another register around the intrinsic.
#define TFSC_ADD_DOTS(sums, left, right) \
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right))
#include "cc/cpu/simd/avx512.inc"
#include "cc/cpu/simd/integer_only.inc"
}  // namespace
TFSC_END_TARGET

extern const IntegerKernels* const kAvx512Dots = &kIntegerKernels;

}  // namespace tfsc::cpu
#endif
