// A block's tile of a matrix product, held in registers: on tensor cores, or by plain FMA.
// Both can `Add` a stage's product, skipping its empty bands, and `Spill` their sums into a patch.
#pragma once

#include "cc/cuda/gemm/pipeline.cuh"
#include "cc/cuda/gemm/tensor_core.cuh"

namespace tfsc::cuda {

// A tile's sums leave the registers through shared memory, in rounds of 64 rows. Then a thread
// takes one row's packs of four sums, kPackStep columns apart.
template <class Stage>
struct Patch {
  static constexpr int kRows = 64, kRounds = Stage::kM / kRows, kPitch = Stage::kN + 8;
  static constexpr int kPackStep = 4 * kThreads / kRows, kPacks = Stage::kN / kPackStep;
  static_assert(kRows * kPitch * sizeof(float) <= kStages * sizeof(Stage));

  // The rounds take turns on every 16 rows, so that each warp has a part in each.
  static __device__ float* At(int tile_row, int column) {
    const int row = tile_row / 16 / kRounds * 16 + tile_row % 16;
    return reinterpret_cast<float*>(shared_memory) + row * kPitch + column;
  }

  static __device__ int OwnRow(int round) {
    const int row = threadIdx.x / (kThreads / kRows);
    return (row / 16 * kRounds + round) * 16 + row % 16;
  }
  static __device__ int OwnColumn(int pack) {
    return threadIdx.x % (kThreads / kRows) * 4 + pack * kPackStep;
  }
  static __device__ float* Own(int pack) { return At(OwnRow(0), OwnColumn(pack)); }

  // Calls take(round) when the patch holds each round's sums.
  template <class Product, class Take>
  static __device__ __forceinline__ void Drain(const Product& product, const Take& take) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round > 0) __syncthreads();
      product.Spill(round);
      __syncthreads();
      take(round);
    }
  }
};

// The eight warps stand four by two.
template <class Stage>
class TensorProduct {
  using Core = TensorCore<typename Stage::Value>;
  static constexpr int kSide = 16, kDown = Stage::kM / 4 / kSide, kAcross = Stage::kN / 2 / kSide;
  template <class Use, class Type, class Layout = void>
  using Fragment = wmma::fragment<Use, kSide, kSide, Core::kDepth, Type, Layout>;
  template <bool kRowMajor>
  using Major = std::conditional_t<kRowMajor, wmma::row_major, wmma::col_major>;

 public:
  __device__ __forceinline__ TensorProduct() {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) wmma::fill_fragment(sums_[i], 0.0f);
  }

  __device__ __forceinline__ void Add(const Stage& stage) {
    if (!(stage.bands >> Row(0) / kBandRows & 1)) return;
#pragma unroll
    for (int d = 0; d < Stage::kDepth; d += Core::kDepth) {
      Fragment<wmma::matrix_a, typename Core::Operand, Major<Stage::kAlong>> left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        LoadShared(left[i], Stage::kAlong ? &stage.left[Row(i)][d] : &stage.left[d][Row(i)],
                   Stage::kLeftPitch);
        Core::Round(left[i]);
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Fragment<wmma::matrix_b, typename Core::Operand, Major<!Stage::kAlong>> right;
        LoadShared(right, Stage::kAlong ? &stage.right[Column(j)][d] : &stage.right[d][Column(j)],
                   Stage::kRightPitch);
        if (!Stage::kAlong) Core::Round(right);  // a packed filter is rounded already
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          wmma::mma_sync(sums_[i * kAcross + j], left[i], right, sums_[i * kAcross + j]);
        }
      }
    }
  }

  __device__ __forceinline__ void Spill(int round) const {
    static_assert(kDown == Patch<Stage>::kRounds);
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      wmma::store_matrix_sync(Patch<Stage>::At(Row(round), Column(j)), sums_[round * kAcross + j],
                              Patch<Stage>::kPitch, wmma::mem_row_major);
    }
  }

 private:
  static __device__ int Warp() { return threadIdx.x / kWarp; }
  static __device__ int Row(int i) { return (Warp() / 2 * kDown + i) * kSide; }
  static __device__ int Column(int j) { return (Warp() % 2 * kAcross + j) * kSide; }

  Fragment<wmma::accumulator, float> sums_[kDown * kAcross];
};

// The threads stand 16 by 16, and take their rows and columns so that loads are wide and spread
// over the banks. The left lines are scaled.
template <class Stage>
class FmaProduct {
  static constexpr int kSide = 16, kDown = Stage::kM / kSide, kAcross = Stage::kN / kSide;
  static constexpr int kRun = Stage::kAlong ? 1 : 2;  // neighbouring rows or columns of a thread

 public:
  __device__ __forceinline__ void Add(const Stage& stage) {
    const uint32_t bands = stage.bands;
    if constexpr (Stage::kAlong) {
#pragma unroll 1
      for (int d = 0; d < Stage::kDepth; d += 4) {
        Pack<float, 4> right[kAcross];
#pragma unroll
        for (int j = 0; j < kAcross; ++j) right[j] = Load<4>(&stage.right[Column(j)][d]);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          if (!(bands >> Band(i) & 1)) continue;
          const Pack<float, 4> left = Load<4>(&stage.left[Row(i)][d]);
          const float scale = stage.scales[Row(i)];
#pragma unroll
          for (int k = 0; k < 4 * kAcross; ++k) {
            sums_[i][k % kAcross] += left[k / kAcross] * scale * right[k % kAcross][k / kAcross];
          }
        }
      }
    } else {
#pragma unroll 2
      for (int d = 0; d < Stage::kDepth; ++d) {
        const float scale = stage.scales[d];
        Pack<float, kRun> right[kAcross / kRun];
#pragma unroll
        for (int j = 0; j < kAcross; j += kRun)
          right[j / kRun] = Load<kRun>(&stage.right[d][Column(j)]);
#pragma unroll
        for (int i = 0; i < kDown; i += kRun) {
          if (!(bands >> Band(i) & 1)) continue;
          const Pack<float, kRun> left = Load<kRun>(&stage.left[d][Row(i)]);
#pragma unroll
          for (int k = 0; k < kRun * kAcross; ++k) {
            const int j = k % kAcross;
            sums_[i + k / kAcross][j] += left[k / kAcross] * scale * right[j / kRun][j % kRun];
          }
        }
      }
    }
  }

  __device__ __forceinline__ void Spill(int round) const {
    static_assert(kRun == 1 || Patch<Stage>::kRounds == 1);
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      if (i % Patch<Stage>::kRounds != round) continue;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) *Patch<Stage>::At(Row(i), Column(j)) = sums_[i][j];
    }
  }

 private:
  static __device__ int Place(int thread, int i) {
    return (i / kRun * kSide + thread) * kRun + i % kRun;
  }
  static __device__ int Band(int i) { return i * kSide / kBandRows; }
  static __device__ int Row(int i) { return Place(threadIdx.x / kSide, i); }
  static __device__ int Column(int j) { return Place(threadIdx.x % kSide, j); }

  float sums_[kDown][kAcross] = {};
};

template <class Stage, bool kTensorCores>
using Product = std::conditional_t<kTensorCores, TensorProduct<Stage>, FmaProduct<Stage>>;

// The width of tile for this many columns: the narrowest that holds them, or else 96 or `usual`,
// whichever pads them less.
inline int TileWidth(int64_t columns, int usual) {
  if (columns <= 64) return columns <= 32 ? 32 : 64;
  return RoundUp(columns, 96) < RoundUp(columns, usual) ? 96 : usual;
}

// False only for kernels that the host never launches on the target being compiled.
template <class Stage, bool kTensorCores>
constexpr bool kProductExists = !kTensorCores || TensorCore<typename Stage::Value>::kExists;

}  // namespace tfsc::cuda
