// Sorting a few hundred values, where a comparison sort spends its time on mispredicted branches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tfsc::cpu {

// Gives whichever of the two arrays holds the result. High words must be distinct, and below 2^31.
inline const uint64_t* SortByHighWord(uint64_t* values, size_t count, uint64_t* spare) {
  if (count < 24) {
    std::sort(values, values + count);
    return values;
  }
  const auto [least, most] = std::minmax_element(values, values + count);
  const uint64_t origin = *least >> 32 << 32;
  const int bits = 64 - __builtin_clzll((*most - origin) >> 32);
  const int widest = count < 128 ? 6 : 8, passes = (bits + widest - 1) / widest;
  const int digit_bits = (bits + passes - 1) / passes;
  const uint32_t digits = 1 << digit_bits;
  for (int shift = 32; shift < 32 + bits; shift += digit_bits) {
    uint32_t places[256];
    std::fill_n(places, digits, 0);
    for (size_t i = 0; i < count; ++i) ++places[(values[i] - origin) >> shift & (digits - 1)];
    for (uint32_t d = 0, next = 0; d < digits; ++d) next += std::exchange(places[d], next);
    for (size_t i = 0; i < count; ++i) {
      spare[places[(values[i] - origin) >> shift & (digits - 1)]++] = values[i];
    }
    std::swap(values, spare);
  }
  return values;
}

}  // namespace tfsc::cpu
