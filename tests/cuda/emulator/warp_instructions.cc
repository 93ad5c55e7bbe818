// Most of the time goes here, and there is nothing in it to check, so it has no sanitizers.
#include "warp_instructions.h"

#include <cuda_fp16.h>

#include <cstring>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

constexpr int kWarp = 32;

template <bool kTransposed>
void Exchange(void* const* lanes) {
  uint16_t rows[4][8][8];
  for (int lane = 0; lane < kWarp; ++lane) std::memcpy(rows[lane / 8][lane % 8], lanes[lane], 16);
  for (int lane = 0; lane < kWarp; ++lane) {
    const int quad = lane / 4, first = lane % 4 * 2;
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int k) -> uint32_t {
        return kTransposed ? rows[i][k][quad] : rows[i][quad][k];
      };
      static_cast<uint32_t*>(lanes[lane])[i] = at(first) | at(first + 1) << 16;
    }
  }
}

const std::vector<float> kFloat16s = [] {
  std::vector<float> all(1 << 16);
  for (size_t bits = 0; bits < all.size(); ++bits) {
    all[bits] = float(__builtin_bit_cast(__half, uint16_t(bits)));
  }
  return all;
}();

// The ith value in a word. TF32 drops a float's low bits.
template <Product kProduct>
float Unpacked(uint32_t word, int i) {
  if (kProduct == Product::kTf32) return __builtin_bit_cast(float, word & ~0x1FFFu);
  const uint32_t bits = word >> 16 * i & 0xFFFF;
  return kProduct == Product::kBfloat16 ? __builtin_bit_cast(float, bits << 16) : kFloat16s[bits];
}

template <Product kProduct>
void MultiplyAs(void* const* lanes) {
  constexpr int kInWord = kProduct == Product::kTf32 ? 1 : 2;
  constexpr int kPieces = kProduct == Product::kShallowFloat16 ? 1 : 2,
                kDepth = kPieces * 4 * kInWord;
  using Row = float __attribute__((vector_size(8 * sizeof(float))));
  float left[16][kDepth];
  Row right[kDepth], sums[16] = {};
  for (int lane = 0; lane < kWarp; ++lane) {
    const Registers& own = *static_cast<const Registers*>(lanes[lane]);
    for (int piece = 0; piece < kPieces; ++piece) {
      for (int i = 0; i < kInWord; ++i) {
        const int k = (piece * 4 + lane % 4) * kInWord + i;
        left[lane / 4][k] = Unpacked<kProduct>(own.a[2 * piece], i);
        left[lane / 4 + 8][k] = Unpacked<kProduct>(own.a[2 * piece + 1], i);
        right[k][lane / 4] = Unpacked<kProduct>(own.b[piece], i);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) sums[row] += left[row][k] * right[k];
  }
  if (emulator_controls.spoils_products) sums[5][2] += 1;
  for (int lane = 0; lane < kWarp; ++lane) {
    float* const own = static_cast<const Registers*>(lanes[lane])->sums;
    for (int i = 0; i < 4; ++i) own[i] += sums[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
  emulator_counts.tensor_core_multiply_adds += 16 * 8 * kDepth;
}

}  // namespace

void ExchangeMatrices(uint32_t* words, bool transposed) {
  RunTogether(transposed ? Exchange<true> : Exchange<false>, words);
}

void Multiply(Product product, const Registers& own) {
  constexpr WarpInstruction kInstructions[] = {
      MultiplyAs<Product::kFloat16>, MultiplyAs<Product::kShallowFloat16>,
      MultiplyAs<Product::kBfloat16>, MultiplyAs<Product::kTf32>};
  RunTogether(kInstructions[int(product)], const_cast<Registers*>(&own));
}

}  // namespace emulator
