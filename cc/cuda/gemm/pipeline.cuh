// Brings a matrix product's operands into shared memory, some steps ahead of their use.
#pragma once

#include <cuda_pipeline.h>

#include "cc/cuda/numbers.cuh"
#include "cc/cuda/table.cuh"

namespace tfsc::cuda {

constexpr int kStages = 3;

// Which way the depth, the axis that is summed over, runs in an operand's lines.
enum class Depth { kAlongLines, kAcrossLines };

// One step's operands for a block's [M, N] tile of the product. A line is part of a feature row or
// of a filter column. Padding spreads the lines over the memory banks.
template <class T, int M, int N, int D, Depth kWay>
struct Stage {
  using Value = T;
  static constexpr int kM = M, kN = N, kDepth = D;
  static constexpr bool kAlong = kWay == Depth::kAlongLines;
  static constexpr int kPiece = 16 / sizeof(T);  // values in one copy
  static constexpr int kLeftLines = kAlong ? M : D, kLeftPitch = kAlong ? D + kPiece : M + 8;
  static constexpr int kRightLines = kAlong ? N : D, kRightPitch = kAlong ? D + kPiece : N + 8;

  alignas(32) T left[kLeftLines][kLeftPitch];
  alignas(32) T right[kRightLines][kRightPitch];
  alignas(32) float scales[kLeftLines];  // of the left lines; tensor cores take none
  uint32_t bands;                        // a bit for every kBandRows of M that are not all zeros
};

// Starts copying kSize values, from place `at` of a line in which `count` exist; the rest become
// zeros. If `aligned`, `from` is a multiple of their bytes.
template <int kSize, class T>
__device__ __forceinline__ void CopyPiece(const T* from, int at, int count, bool aligned, T* to) {
  if (aligned && at + kSize <= count) {
    return __pipeline_memcpy_async(to, from + at, kSize * sizeof(T));
  }
  *reinterpret_cast<Pack<uint32_t, kSize * sizeof(T) / 4>*>(to) = {};
  if (at >= count) return;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (at + i < count) to[i] = from[at + i];
  }
}

// The same for a line of kLength values, which kSharers threads share in pieces of 16 bytes.
template <int kLength, int kSharers, class T>
__device__ __forceinline__ void CopyLine(const T* from, int count, bool aligned, T* to) {
  constexpr int kPiece = 16 / sizeof(T), kTurn = kPiece * kSharers;
#pragma unroll
  for (int turn = 0; turn < CeilDiv(kLength, kTurn); ++turn) {
    const int at = turn * kTurn + threadIdx.x % kSharers * kPiece;
    if (kLength % kTurn == 0 || at < kLength) CopyPiece<kPiece>(from, at, count, aligned, to + at);
  }
}

// Calls load(stage) and later multiply(stage), `steps` times each. Afterwards shared memory is
// free.
template <class SomeStage, class Load, class Multiply>
__device__ __forceinline__ void RunPipeline(int steps, const Load& load, const Multiply& multiply) {
  SomeStage* const stages = reinterpret_cast<SomeStage*>(shared_memory);
  int filling = 0, ready = 0;
  for (int step = 1 - kStages; step < steps; ++step) {
    if (step >= 0) {
      __pipeline_wait_prior(kStages - 2);
      // All threads' copies for this step have landed, and none still reads the stage before it.
      __syncthreads();
    }
    if (step + kStages - 1 < steps) load(stages[filling]);
    __pipeline_commit();
    filling = filling + 1 == kStages ? 0 : filling + 1;
    if (step < 0) continue;
    multiply(stages[ready]);
    ready = ready + 1 == kStages ? 0 : ready + 1;
  }
  __syncthreads();
}

}  // namespace tfsc::cuda
