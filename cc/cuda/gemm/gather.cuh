// The two ways in which a block fills its stages. Each has a number of `steps`, and can `Load` the
// next. Indices are read a step or more ahead, so that no copy waits for its address.
#pragma once

#include "cc/cuda/gemm/tile_job.cuh"

namespace tfsc::cuda {

constexpr int kRowSharers = kThreads / kTileRows;

template <class SomeStage, class T>
__device__ __forceinline__ void CopyWeights(const T* filter, int64_t step, SomeStage& stage) {
  constexpr int kDepth = SomeStage::kDepth, kSharers = kDepth / SomeStage::kPiece;
  const T* const weights = filter + step * (SomeStage::kN * kDepth);
#pragma unroll
  for (int turn = 0; turn < CeilDiv(SomeStage::kN * kSharers, kThreads); ++turn) {
    const int column = (turn * kThreads + threadIdx.x) / kSharers;
    if (column >= SomeStage::kN) continue;
    CopyLine<kDepth, kSharers>(weights + column * kDepth, kDepth, true, stage.right[column]);
  }
}

// Goes through the block's part of the elements that its tile has.
template <class SomeStage, bool kTensorCores>
class ElementGather {
  using T = typename SomeStage::Value;

 public:
  __device__ __forceinline__ ElementGather(const TileJob<T>& job, const TilePlace& place)
      : job_(job), place_(place) {
    const int count = job.active_counts[place.tile], part = job.first_part + place.part;
    const int first = place.tile * int(job.conv.kernel_volume);
    cursor_ = first + count * part / job.parts;
    end_ = first + count * (part + 1) / job.parts;
    steps = (end_ - cursor_) * job.tiling.steps;
    now_ = Take();
    next_ = Take();
    later_ = Take();
    input_ = job.inputs[Cell(now_)];
    next_input_ = job.inputs[Cell(next_)];
  }

  __device__ __forceinline__ void Load(SomeStage& stage) {
    const Conv<T>& conv = job_.conv;
    const int line = threadIdx.x / kRowSharers, first = step_ * SomeStage::kDepth;
    if (threadIdx.x == 0) stage.bands = now_.bands;
    if (now_.bands >> line / kBandRows & 1) {
      const T* const row =
          input_ < 0 ? nullptr : conv.Row(input_) + place_.group * conv.depth + first;
      CopyLine<SomeStage::kDepth, kRowSharers>(row, input_ < 0 ? 0 : int(conv.depth) - first,
                                               job_.aligned_features, stage.left[line]);
      if (!kTensorCores && threadIdx.x % kRowSharers == 0) {
        stage.scales[line] = input_ < 0 ? 0 : conv.PairScale(input_, job_.edges, Cell(now_));
      }
    }
    const int64_t panel = int64_t{now_.element} * place_.panels + place_.panel;
    CopyWeights(job_.filter, panel * job_.tiling.steps + step_, stage);
    if (++step_ < job_.tiling.steps) return;
    step_ = 0;
    now_ = next_;
    input_ = next_input_;
    next_ = later_;
    next_input_ = job_.inputs[Cell(next_)];
    later_ = Take();
  }

  int steps;

 private:
  __device__ ActiveElement Take() {
    return cursor_ < end_ ? job_.active[cursor_++] : ActiveElement{};
  }
  __device__ int Cell(ActiveElement active) const {
    return active.element * job_.slots + place_.tile * kTileRows + threadIdx.x / kRowSharers;
  }

  const TileJob<T>& job_;
  const TilePlace& place_;
  int cursor_, end_, step_ = 0;
  ActiveElement now_, next_, later_;
  int32_t input_, next_input_;
};

// Goes through all elements, several in a step.
template <class SomeStage, bool kTensorCores>
class BundleGather {
  using T = typename SomeStage::Value;
  static constexpr int kUnit = Tiling::kBundleUnit,
                       kUnits = SomeStage::kDepth / kUnit / kRowSharers;

 public:
  __device__ __forceinline__ BundleGather(const TileJob<T>& job, const TilePlace& place)
      : steps(job.tiling.steps), job_(job), place_(place) {
    ReadInputs();
  }

  __device__ __forceinline__ void Load(SomeStage& stage) {
    const int line = threadIdx.x / kRowSharers;
    if (threadIdx.x == 0) stage.bands = BandsOf(kTileRows);
    if (!kTensorCores && threadIdx.x % kRowSharers == 0) stage.scales[line] = 1;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const bool exists = inputs_[i] >= 0;
      CopyPiece<kUnit>(exists ? job_.conv.Row(inputs_[i]) : nullptr,
                       Place(i) % job_.tiling.element_depth, exists ? int(job_.conv.depth) : 0,
                       job_.aligned_features, stage.left[line] + Place(i) % SomeStage::kDepth);
    }
    CopyWeights(job_.filter, int64_t{place_.panel} * steps + step_, stage);
    ++step_;
    ReadInputs();
  }

  const int steps;

 private:
  // Where the thread's ith unit of this step lies along the depth of all elements.
  __device__ unsigned Place(int i) const {
    return step_ * SomeStage::kDepth + (threadIdx.x % kRowSharers * kUnits + i) * kUnit;
  }

  __device__ __forceinline__ void ReadInputs() {
    const int slot = place_.tile * kTileRows + threadIdx.x / kRowSharers;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const int element = Place(i) / job_.tiling.element_depth;
      inputs_[i] =
          element < job_.conv.kernel_volume ? job_.inputs[element * job_.slots + slot] : -1;
    }
  }

  const TileJob<T>& job_;
  const TilePlace& place_;
  int step_ = 0;
  int32_t inputs_[kUnits];
};

}  // namespace tfsc::cuda
