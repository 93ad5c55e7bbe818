// Brings a matrix product's operands into shared memory, some steps ahead of their use.
//
// Rows travel in "pieces" of 16 bytes. In shared memory, four pieces make a "line".
#pragma once

#include "cc/cuda/ptx.cuh"

namespace tfsc::cuda {

constexpr int kPieceBytes = 16, kLinePieces = 4, kLineBytes = kPieceBytes * kLinePieces;
constexpr int kTileWarps = 4, kTileThreads = kTileWarps * kWarp;

// Where a piece lies. Every two lines shuffle their pieces in a way of their own, so that copies
// and both ways of loading an operand are free of bank conflicts. The pattern repeats after 8
// lines.
__device__ __forceinline__ uint32_t Swizzled(uint32_t line, uint32_t piece) {
  const uint32_t twin = line / 2, shuffle = twin % 4 + twin % 2 * 4;
  return twin * 2 * kLineBytes + ((line % 2 * kLinePieces + piece) ^ shuffle) * kPieceBytes;
}

TFSC_ANYWHERE constexpr bool CopiesAsynchronously(int target) { return target >= 80; }

// A piece that does not exist becomes zeros, and is not read.
__device__ __forceinline__ void CopyPiece(uint32_t to, const char* from, bool exists) {
  if (CopiesAsynchronously(Target())) return CopyAsync(to, from, exists);
  StoreShared(to, exists ? __ldcg(reinterpret_cast<const float4*>(from)) : float4{});
}

// A ring of stages, each with the operands of one step.
template <int kStageBytes, int kMostStages = 4>
struct Pipeline {
  static constexpr int kStages = std::min(kMostStages, kMostSharedBytes / kStageBytes);
  static_assert(kStages >= 2);

  // A copy that the thread has to wait for gains nothing by starting earlier.
  static TFSC_ANYWHERE int Stages(int target) { return CopiesAsynchronously(target) ? kStages : 2; }
  static size_t Bytes(const CudaBackend& backend) { return Stages(backend.target()) * kStageBytes; }

  // Calls load(stage) `steps` times, with the stage's first byte. Where that gave true, which a
  // warp must agree on, it later calls multiply(stage). Afterwards shared memory is free.
  template <class Load, class Multiply>
  static __device__ __forceinline__ void Run(int steps, const Load& load,
                                             const Multiply& multiply) {
    const int ahead = Stages(Target()) - 1;
    uint32_t stage = 0, useful = 0;
#pragma unroll 1
    for (int left = steps; left > -ahead; --left) {
      if (CopiesAsynchronously(Target())) AwaitCopies<kStages - 2>();
      // All threads' copies for the oldest stage have landed, and none still reads the one before
      // it.
      __syncthreads();
      useful = useful * 2 + (left > 0 && load(stage));
      if (CopiesAsynchronously(Target())) CommitCopies();
      stage = stage == uint32_t(ahead * kStageBytes) ? 0 : stage + kStageBytes;
      if (useful >> ahead & 1) multiply(stage);
    }
    __syncthreads();
  }
};

}  // namespace tfsc::cuda
