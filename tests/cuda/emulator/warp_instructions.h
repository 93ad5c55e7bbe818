// The instructions that a whole warp runs together. Every lane calls these, with its own registers.
#pragma once

#include <cstdint>

namespace emulator {

// ldmatrix, after each lane has read one row of the four matrices into `words`.
void ExchangeMatrices(uint32_t* words, bool transposed);

enum class Product { kFloat16, kShallowFloat16, kBfloat16, kTf32 };

struct Registers {
  float* sums;
  uint32_t a[4], b[2];
};

// mma.sync
void Multiply(Product product, const Registers& own);

}  // namespace emulator
