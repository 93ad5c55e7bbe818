#include "cc/cpu/simd/prelude.h"
#ifdef TFSC_HAS_AVX_VNNI

namespace tfsc::cpu {

TFSC_BEGIN_TARGET("avxvnni,avx2,fma,f16c,bmi")
namespace {
using Level = uint8_t;
#define TFSC_ADD_DOTS(sums, left, right) \
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right))
#include "cc/cpu/simd/avx2.inc"
#include "cc/cpu/simd/integer_only.inc"
}  // namespace
TFSC_END_TARGET

extern const IntegerKernels* const kAvx2Dots = &kIntegerKernels;

}  // namespace tfsc::cpu
#endif
