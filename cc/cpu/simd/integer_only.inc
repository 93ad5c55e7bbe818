// For an instruction set that adds only integer dot products to another.

// clang-format off
#include "cc/cpu/simd/vector.inc"
#include "cc/cpu/simd/register_block.inc"
#include "cc/cpu/simd/pairs.inc"
#include "cc/cpu/simd/integer.inc"
// clang-format on
