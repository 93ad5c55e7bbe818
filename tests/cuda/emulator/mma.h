// Tensor cores. Each lane holds a 2 by 4 patch of the sums, and the rows and columns that lead to
// it. Lanes never wait for each other here, so kernels cannot lean on that.
#pragma once

#include <cuda_runtime.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

namespace precision {
struct tf32;
}

template <class Use, int M, int N, int K, class Type, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16);
  static_assert(K == (std::is_same_v<Type, precision::tf32> ? 8 : 16) ||
                std::is_same_v<Use, accumulator>);
  static constexpr int kDepth = K;
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? K : 2;
  static constexpr int kColumns = std::is_same_v<Use, matrix_a> ? K : 4;
  static constexpr int num_elements = kRows * kColumns;

  // Calls visit(i, the place of x[i] in a matrix with this pitch).
  template <class T, class Visit>
  static void Walk(T* matrix, unsigned pitch, const Visit& visit) {
    emulator::Demand(uintptr_t(matrix) % 32 == 0 && pitch * sizeof(T) % 16 == 0,
                     "A fragment's matrix is not aligned.");
    const bool by_rows = !std::is_same_v<Layout, col_major>;
    const unsigned down = by_rows ? pitch : 1, across = by_rows ? 1 : pitch;
    if (!std::is_same_v<Use, matrix_b>) matrix += threadIdx.x % 32 / 4 * 2 * down;
    if (!std::is_same_v<Use, matrix_a>) matrix += threadIdx.x % 4 * 4 * across;
    for (unsigned i = 0; i < num_elements; ++i) {
      visit(i, matrix[i / kColumns * down + i % kColumns * across]);
    }
  }

  float x[num_elements];
};

inline float __float_to_tf32(float value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  return value != value ? value : __builtin_bit_cast(float, (bits + 0x1000) & ~0x1FFFu);
}

template <class Fragment>
void fill_fragment(Fragment& fragment, float value) {
  std::fill_n(fragment.x, fragment.num_elements, value);
}

template <class Fragment, class T>
void load_matrix_sync(Fragment& fragment, const T* matrix, unsigned pitch) {
  Fragment::Walk(matrix, pitch, [&](int i, const T& value) { fragment.x[i] = float(value); });
}

template <class Fragment>
void store_matrix_sync(float* matrix, const Fragment& fragment, unsigned pitch, layout_t) {
  Fragment::Walk(matrix, pitch, [&](int i, float& value) { value = fragment.x[i]; });
}

// Most of the time goes here, and there is nothing in it to check.
template <class Sums, class Left, class Right>
[[gnu::no_sanitize("address", "undefined")]] void mma_sync(Sums& result, const Left& left,
                                                           const Right& right, const Sums& start) {
  if (threadIdx.x % 32 == 0) {
    emulator::emulator_counts.tensor_core_multiply_adds += 16 * 16 * Left::kDepth;
  }
  for (int i = 0; i < 8; ++i) {
    float sum = start.x[i];
    for (int k = 0; k < Left::kDepth; ++k) {
      sum += left.x[i / 4 * Left::kDepth + k] * right.x[k * 4 + i % 4];
    }
    result.x[i] = sum;
  }
}

}  // namespace nvcuda::wmma
