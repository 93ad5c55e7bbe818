// The rows that pass a block of attention through shared memory: keys beside their values or, for
// the keys' gradient, queries beside their outputs' gradients.
#pragma once

#include "cc/cuda/attention.cuh"
#include "cc/cuda/gemm/aligned_rows.cuh"
#include "cc/cuda/gemm/fragments.cuh"

namespace tfsc::cuda {

enum class Pass { kForward, kQueryGradient, kKeyGradient };

struct AttentionJob : Attention {
  // Parts 0, 1 and 2 are the queries, keys and values, and 3 is the output's gradient.
  __device__ AlignedRows Part(int part) const {
    return part == 0 ? queries : part < 3 ? keys_and_values : aligned_upstream;
  }
  // The first 16 bytes of one head.
  __device__ const char* Head(int part, int64_t row, int head) const {
    return Part(part).Piece((part == 2 ? heads : 0) + head, 0) + row * Part(part).pitch;
  }

  AlignedRows queries, keys_and_values, aligned_upstream;
  const void *output, *upstream;
  float *log_sums, *dots;  // `dots` has each output's dot product with its gradient
  void* result;
  bool aligned_result;
};

template <class T, int kWidth, Pass kPass>
class AttentionStream {
  static constexpr bool kOfQueries = kPass == Pass::kKeyGradient;
  static constexpr int kPieces = kWidth * sizeof(T) / kPieceBytes;  // of one side of a row

 public:
  static constexpr int kRows = std::min(64, 512 / kPieces);  // in a step

 private:
  // A stage has a block of lines, one for each row, for every 64 bytes of the two sides.
  static constexpr int kBlockBytes = kRows * kLineBytes;
  static constexpr int kNumbers = 2 * kPieces / kLinePieces * kBlockBytes;
  static constexpr int kTurnLines = kTileThreads / kLinePieces;
  // That one thread copies from. The narrowest heads have both sides in one line.
  static constexpr int kOwnRows = CeilDiv(kRows, kTurnLines),
                       kOwnSides = kPieces < kLinePieces ? 1 : 2;

 public:
  using Stages = Pipeline<kNumbers + (kOfQueries ? 2 * kRows * sizeof(float) : 0), 2>;

  __device__ __forceinline__ AttentionStream(const AttentionJob& job, int head, int begin, int end)
      : job_(job),
        head_(head),
        along_(kRight, 0),
        across_(kRight, 0),
        to_(Pinned(Swizzled(threadIdx.x / kLinePieces, Seat()))),
        place_(begin + threadIdx.x / kLinePieces % kRows),
        end_(end) {
#pragma unroll
    for (int side = 0; side < kOwnSides; ++side) {
      const int part =
          kOfQueries ? 3 * (FirstPiece() / kPieces + side) : 1 + FirstPiece() / kPieces + side;
      from_[side] = Pinned(job.Head(part, 0, head) + FirstPiece() % kPieces * kPieceBytes);
      pitch_[side] = job.Part(part).pitch;
    }
    pieces_ = Pinned(job.queries.pieces - FirstPiece() % kPieces);
    ReadAhead();
  }

  // Rows past the end, and channels past the width, are zeros.
  __device__ __forceinline__ void Load(uint32_t stage) {
#pragma unroll
    for (int turn = 0; turn < kNumbers / kLineBytes / kTurnLines; ++turn) {
      const int along = turn * kTurnLines / kRows * kLinePieces, side = along / kPieces;
      const int piece = along % kPieces, row = rows_[turn % kOwnRows];
      CopyPiece(stage + to_ + turn * kTurnLines * kLineBytes,
                from_[side] + int64_t{row} * pitch_[side] + piece * kPieceBytes,
                row >= 0 && piece < pieces_);
    }
    if (kOfQueries && threadIdx.x < 2 * kRows) {
      StoreShared(stage + kNumbers + threadIdx.x * sizeof(float), number_);
    }
    place_ += kRows;
    ReadAhead();
  }

  // The operand for scores: 16 rows from `row` on, and the `deep`th 32 bytes of their channels.
  __device__ __forceinline__ Fragment ForDots(uint32_t stage, int side, int row, int deep) const {
    const uint32_t along = side * kPieces + 2 * deep;
    return Rounded<T>(along_.Load(At(stage, row, along), along % kLinePieces));
  }

  // The operand for sums over the rows from `row` on: their `unit`th 16 channels.
  __device__ __forceinline__ Fragment ForSums(uint32_t stage, int side, int row, int unit) const {
    const uint32_t along = side * kPieces + unit * Across<T>::kPieces;
    return across_.Load(At(stage, row, along), along % kLinePieces);
  }

  // Of two neighbouring queries: their softmaxes' log sums, and then their dots.
  static __device__ __forceinline__ Pack<float, 4> Numbers(uint32_t stage, int row) {
    return LoadShared<Pack<float, 4>>(stage + kNumbers + 2 * row * sizeof(float));
  }

 private:
  static __device__ uint32_t At(uint32_t stage, int row, uint32_t along) {
    return stage + along / kLinePieces * kBlockBytes + row * kLineBytes;
  }

  // Along the two sides. In a step of few rows, one turn fills two blocks.
  static __device__ uint32_t FirstPiece() {
    return threadIdx.x / kLinePieces / kRows * kLinePieces + Seat();
  }

  // So that no copy waits for its address.
  __device__ __forceinline__ void ReadAhead() {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const uint32_t place = place_ + i * kTurnLines;
      rows_[i] = place < end_ ? int32_t(place) : -1;
      if (place < end_ && job_.order) rows_[i] = job_.order[place];
    }
    if constexpr (kOfQueries) {
      const uint32_t place = place_ + threadIdx.x / kLinePieces % kRows + Seat() % 2;
      const float* const numbers = Seat() < 2 ? job_.log_sums : job_.dots;
      number_ = place < end_ ? numbers[job_.LogSumAt(place, head_)] : 0;
    }
  }

  const AttentionJob& job_;
  const int head_;
  const Along along_;
  const Across<T> across_;
  const uint32_t to_;
  const char* from_[kOwnSides];
  int pitch_[kOwnSides], pieces_;
  uint32_t place_;
  const uint32_t end_;
  int32_t rows_[kOwnRows];
  float number_ = 0;
};

}  // namespace tfsc::cuda
