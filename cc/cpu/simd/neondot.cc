#ifdef __aarch64__
#include "cc/cpu/simd/prelude.h"

namespace tfsc::cpu {
namespace {

using Level = int8_t;
// As assembly, since compilers differ on how to turn the extension on for one function.
#define TFSC_ADD_DOTS(sums, left, right) \
  asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right))
#include "cc/cpu/simd/neon.inc"
// It needs the definitions above.
#include "cc/cpu/simd/integer_only.inc"

}  // namespace

extern const IntegerKernels* const kNeonDots = &kIntegerKernels;

}  // namespace tfsc::cpu
#endif
