// The operands and sums of a warp's products, as its lanes hold them.
//
// A product is 16 by 16, and 32 bytes deep. The lanes stand in 8 "quads" of 4. Of the sums, a quad
// holds rows `quad` and `quad + 8`, and its lane `seat` two neighbouring columns in each half.
#pragma once

#include <cstring>

#include "cc/cuda/gemm/pipeline.cuh"

namespace tfsc::cuda {

constexpr int kSide = 16;
template <class T>
constexpr int kProductDepth = 2 * kPieceBytes / sizeof(T);
template <class T>
constexpr bool kIsTf32 = std::is_same_v<T, float>;

__device__ __forceinline__ uint32_t Lane() { return threadIdx.x % kWarp; }
__device__ __forceinline__ uint32_t Warp() { return threadIdx.x / kWarp; }
__device__ __forceinline__ uint32_t Quad() { return Lane() / 4; }
__device__ __forceinline__ uint32_t Seat() { return Lane() % 4; }

// A lane has a word of each of two pieces of the depth, for row or column `quad` and for `quad +
// 8`. The instructions want a left operand's words by piece, and a right one's by column.
enum Operand { kLeft, kRight };
using Fragment = Pack<uint32_t, 4>;

struct Sums {
  // The ith of the lane's four sums in its upper or lower row.
  __device__ float& At(int lower, int i) { return halves[i / 2][2 * lower + i % 2]; }
  __device__ float At(int lower, int i) const { return halves[i / 2][2 * lower + i % 2]; }
  static __device__ int Column(int i) { return i / 2 * 8 + 2 * Seat() + i % 2; }

  Pack<float, 4> halves[2];
};

template <class T>
__device__ __forceinline__ bool HasTensorCores() {
  return Target() >= CudaBackend::LeastTargetFor(std::is_same_v<T, __half>);
}

// One half of a product.
template <class T>
__device__ __forceinline__ void Mma(Pack<float, 4>& sums, const Fragment& a, uint32_t b0,
                                    uint32_t b1) {
  if constexpr (kIsTf32<T>) {
    MmaTf32(sums, a, b0, b1);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    MmaBfloat16(sums, a, b0, b1);
  } else if (Target() >= 80) {
    MmaFloat16(sums, a, b0, b1);
  } else {
    MmaShallowFloat16(sums, a[0], a[1], b0);
    MmaShallowFloat16(sums, a[2], a[3], b1);
  }
}

template <class T>
__device__ __forceinline__ void AddProduct(Sums& sums, const Fragment& left,
                                           const Fragment& right) {
  Mma<T>(sums.halves[0], left, right[0], right[1]);
  Mma<T>(sums.halves[1], left, right[2], right[3]);
}

// A tensor core drops a float's low 13 bits, so adding half of the last place that it keeps rounds
// to the nearest. Unlike an addition to the bits, this leaves NaN as it is.
__device__ __forceinline__ float ForTf32(float value) {
  return MultiplyAdd(__uint_as_float(__float_as_uint(value) & 0xFF800000), 0x1p-11f, value);
}

template <class T>
__device__ __forceinline__ Fragment Rounded(Fragment fragment) {
#pragma unroll
  for (int i = 0; i < 4 && kIsTf32<T>; ++i) {
    fragment[i] = __float_as_uint(ForTf32(__uint_as_float(fragment[i])));
  }
  return fragment;
}

// For ldmatrix: where the lane points among 16 lines of two pieces, to get them by piece or by
// line.
__device__ __forceinline__ uint32_t MatrixRow(bool by_piece, uint32_t piece) {
  const uint32_t fast = Lane() / 8 % 2, slow = Lane() / 16;
  return Swizzled((by_piece ? fast : slow) * 8 + Lane() % 8, piece + (by_piece ? slow : fast));
}

// Loads operands whose depth runs along 16 lines. They are not rounded.
class Along {
 public:
  __device__ __forceinline__ Along(Operand operand, uint32_t lines)
      : at_(Pinned(lines + MatrixRow(operand == kLeft, 0))) {}

  // From `piece` on, which is 0 or 2, of the lines that lie `offset` bytes further.
  __device__ __forceinline__ Fragment Load(uint32_t offset, uint32_t piece) const {
    return LoadMatrices((at_ ^ piece * kPieceBytes) + offset);
  }

 private:
  const uint32_t at_;
};

// The other way: each line is one place along the depth, and an operand has 16 of its channels.
// 32-bit values cannot be transposed as they are loaded. Instead a lane takes neighbouring
// channels, from two neighbouring lines.
template <class T>
class Across {
 public:
  static constexpr int kPieces = kSide * sizeof(T) / kPieceBytes;

  __device__ __forceinline__ Across(Operand operand, uint32_t lines, uint32_t piece = 0)
      : operand_(operand),
        at_(Pinned(lines + (kIsTf32<T> ? Swizzled(2 * Seat(), Quad() / 2) + Quad() % 2 * 8
                                       : MatrixRow(operand == kRight, piece)))) {}

  // As Along does.
  __device__ __forceinline__ Fragment Load(uint32_t offset, uint32_t piece) const {
    if constexpr (kIsTf32<T>) {
      const auto a = LoadShared<Pack<uint32_t, 2>>(at_ + offset);
      const auto b = LoadShared<Pack<uint32_t, 2>>((at_ ^ kLineBytes) + offset);
      return Rounded<T>(operand_ == kLeft ? Fragment{{a[0], a[1], b[0], b[1]}}
                                          : Fragment{{a[0], b[0], a[1], b[1]}});
    } else {
      return LoadMatricesTransposed((at_ ^ piece * kPieceBytes) + offset);
    }
  }

  // The channel of a lane's upper or lower sums, if this was the left operand.
  static __device__ int Row(int lower) {
    return kIsTf32<T> ? 2 * Quad() + lower : Quad() + 8 * lower;
  }

  // Calls visit(first channel, sums) for each run of neighbours, if this was the right operand.
  template <class Visit>
  static __device__ __forceinline__ void ForRuns(const Sums& sums, int lower, const Visit& visit) {
    const auto at = [&](int i) { return sums.At(lower, i); };
    if constexpr (kIsTf32<T>) {
      visit(int(4 * Seat()), Pack<float, 4>{{at(0), at(2), at(1), at(3)}});
    } else {
      visit(Sums::Column(0), Pack<float, 2>{{at(0), at(1)}});
      visit(Sums::Column(2), Pack<float, 2>{{at(2), at(3)}});
    }
  }

  // The left operand that meets this one, out of sums whose columns are the lines. For TF32 it
  // takes only one `half` of them.
  static __device__ __forceinline__ Fragment Meeting(const Sums& sums, int half) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsTf32<T>) {
        fragment[i] = __float_as_uint(ForTf32(sums.At(i % 2, 2 * half + i / 2)));
      } else {
        const auto both = Narrowed(T{}, sums.At(i % 2, i / 2 * 2), sums.At(i % 2, i / 2 * 2 + 1));
        memcpy(&fragment[i], &both, sizeof(both));
      }
    }
    return fragment;
  }

 private:
  static __device__ __half2 Narrowed(__half, float a, float b) { return __floats2half2_rn(a, b); }
  static __device__ __nv_bfloat162 Narrowed(__nv_bfloat16, float a, float b) {
    return __floats2bfloat162_rn(a, b);
  }

  const Operand operand_;
  const uint32_t at_;
};

// Writes the values for which there is `room`. If `whole`, `to` is aligned, and has room for all or
// for none.
template <int N, class T>
__device__ __forceinline__ void StoreRun(const Pack<float, N>& values, T* to, int room,
                                         bool whole) {
  if (whole) {
    if (room > 0) Store(values, to);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < room) to[i] = T(values[i]);
  }
}

// Calls body(T{}), unless the type is float64.
template <class Body>
void WithTileType(FloatType type, const Body& body) {
  WithType(type, [&](auto zero) {
    if constexpr (!std::is_same_v<decltype(zero), double>) body(zero);
  });
}

}  // namespace tfsc::cuda
