// float16, rounded to the nearest and to even on ties.
#pragma once

#include <cmath>
#include <cstdint>

struct __half {
  __half() = default;

  explicit __half(float value) {
    const float size = std::fabs(value);
    if (std::isfinite(value)) {
      // The implicit bit carries into the exponent, and so does a rounding up.
      const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
      const float steps = std::nearbyint(std::ldexp(size, 10 - exponent));
      bits = std::fmin((exponent + 14) * 1024 + steps, 0x7C00);
    } else {
      bits = std::isnan(value) ? 0x7FFF : 0x7C00;
    }
    bits |= std::signbit(value) << 15;
  }

  explicit operator float() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 0   ? fraction * 0x1p-24f
                       : exponent < 31 ? (1024 + fraction) * 0x1p-25f * (1 << exponent)
                       : fraction      ? NAN
                                       : INFINITY;
    return bits >> 15 ? -size : size;
  }

  uint16_t bits;
};

struct __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
