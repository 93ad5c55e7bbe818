// What a block does with its tile's sums: it adds those of the other parts, finishes and writes
// them straight from its registers, and measures what it wrote.
#pragma once

#include "cc/cuda/gemm/tile_job.cuh"

namespace tfsc::cuda {

// Whether `sums` are now the totals of all parts. Those that take turns on one buffer are added in
// the same order as those side by side.
template <int kColumns, class T>
__device__ __forceinline__ bool JoinParts(const TileJob<T>& job, const TilePlace& place,
                                          BandSums<kColumns>& sums) {
  constexpr int kPacks = kColumns / 4;
  const int owner = place.tile * job.tiling.panels + place.panel;
  const auto own = [&](int i) -> Pack<float, 4>& {
    return sums.of[i / 4][i / 2 % 2].halves[i % 2];
  };
  const auto kept = [&](int part, int i) {
    const int first = (owner * job.launched_parts + part) * kPacks * kTileThreads + threadIdx.x;
    return job.part_sums + first + i * kTileThreads;
  };
  const auto keep = [&] {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) *kept(place.part, i) = own(i);
  };
  const bool side_by_side = job.launched_parts > 1;
  if (side_by_side) {
    keep();
    if (!IsLastToArrive(job.counters->arrivals + owner, job.parts)) return false;
    sums = {};
  }
#pragma unroll 1
  for (int part = 0; part < (side_by_side ? job.parts : job.first_part > 0); ++part) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const Pack<float, 4> other = LoadFresh(kept(part, i));
#pragma unroll
      for (int k = 0; k < 4; ++k) own(i)[k] += other[k];
      if (i == 15) __syncwarp();  // more loads in flight would not fit in registers
    }
  }
  if (job.first_part + job.launched_parts == job.parts) return true;
  keep();
  return false;
}

// Takes N neighbouring columns of a quad's four rows at a time.
template <class T, int kColumns>
class Ending {
 public:
  __device__ __forceinline__ Ending(const TileJob<T>& job, const TilePlace& place)
      : job_(job),
        tile_(place.tile),
        rows_(*reinterpret_cast<const Pack<int32_t, 4>*>(job.rows + place.QuadSlot())) {
    const int in_group = place.panel % job.tiling.column_blocks * kColumns;
    first_ = place.group * int(job.conv.columns) + in_group;
    count_ = job.conv.columns - in_group;
  }

  // The loops stay rolled, which keeps the code small, so registers are picked by comparison.
  __device__ __forceinline__ void Write(const BandSums<kColumns>& sums) const {
#pragma unroll 1
    for (int first = 0; first < kColumns && first < count_; first += kSide) {
      Pack<float, 4> values[4];
#pragma unroll
      for (int j = 0; j < kColumns / kSide; ++j) {
        if (j > 0 && j * kSide != first) continue;
#pragma unroll
        for (int i = 0; i < 16; ++i) values[i / 4][i % 4] = sums.of[j][i / 8].At(i / 4 % 2, i % 4);
      }
      const int column = first + 4 * Seat();
      job_.aligned_output ? WriteColumns(column, values) : WriteOneByOne(column, values);
    }
    if (job_.spreads) JoinBands();
  }

 private:
  __device__ __forceinline__ void WriteOneByOne(int column, Pack<float, 4> (&values)[4]) const {
#pragma unroll 1
    for (int k = 0; k < 4; ++k) {
      Pack<float, 1> single[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        single[i] = {{values[i][0]}};
        values[i] = {{values[i][1], values[i][2], values[i][3]}};
      }
      WriteColumns(column + k, single);
    }
  }

  template <int N>
  __device__ __forceinline__ void WriteColumns(int column, Pack<float, N> (&values)[4]) const {
    const Conv<T>& conv = job_.conv;
    const int channel = first_ + column;
    if (column < count_) {
      // A load cannot pass a store, so all are finished before the first is written.
      int32_t rows[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i] = std::max(rows_[i], 0);
      conv.Finish(values, rows, channel);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (rows_[i] >= 0) Store(values[i], job_.output + rows_[i] * conv.out_channels + channel);
      }
    }
    if (job_.spreads) Measure(column, values);
  }

  // A band is measured from its first row.
  template <int N>
  __device__ __forceinline__ void Measure(int column, const Pack<float, N> (&values)[4]) const {
    const int rows = job_.outputs - tile_ * kTileRows - Warp() * kBandRows;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      Spread<float> spread{__shfl_sync(kAllLanes, float(T(values[0][k])), Seat()), 0, 0, 0};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (rows_[i] >= 0) spread.Take(float(T(values[i][k])));
      }
      spread.deviations = WarpSum(spread.deviations, 4);
      spread.squares = WarpSum(spread.squares, 4);
      spread.count = std::clamp(rows, 0, int{kBandRows});
      if (Quad() == 0) OfBands()[Warp() * kColumns + column + k] = spread;
    }
  }

  __device__ __forceinline__ void JoinBands() const {
    __syncthreads();
    const int column = threadIdx.x;
    if (column >= kColumns || column >= count_) return;
    Spread<float> spread = OfBands()[column];
#pragma unroll 1
    for (int band = 1; band < kBands; ++band) spread.Add(OfBands()[band * kColumns + column]);
    job_.spreads[tile_ * job_.conv.out_channels + first_ + column] = spread;
  }

  static __device__ Spread<float>* OfBands() {
    return reinterpret_cast<Spread<float>*>(shared_memory);
  }

  const TileJob<T>& job_;
  const int tile_;
  const Pack<int32_t, 4> rows_;
  int first_, count_;  // the panel's first channel, and how many its group has from there on
};

}  // namespace tfsc::cuda
