// bfloat16, rounded to the nearest and to even on ties.
#pragma once

#include <cstdint>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;

  explicit __nv_bfloat16(float value) {
    const auto whole = __builtin_bit_cast(uint32_t, value);
    bits = value != value ? 0x7FFF : (whole + 0x7FFF + (whole >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

  uint16_t bits;
};

struct __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__nv_bfloat16(x), __nv_bfloat16(y)};
}
