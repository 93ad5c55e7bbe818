// Orders a table's rows so that tiles multiply few zeros.
#include "cc/cuda/table.cuh"

#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {
namespace {

struct BitRanking {
  int counts[kThreads / kWarp][32];
  int totals[32], places[32];
};

// A sort keeps its top bits together and scatters its low ones, which costs least if those are the
// elements that most rows have anyway. So each mask's bits are moved, the rarest to the top. Every
// block counts them by itself, in the same sample of rows.
__global__ void __launch_bounds__(kThreads)
    KeysByRarity(const uint32_t* masks, int64_t count, int bits, uint32_t* keys) {
  constexpr int kSamples = 4 * kThreads;
  BitRanking& ranking = *reinterpret_cast<BitRanking*>(shared_memory);
  const int thread = threadIdx.x, lane = thread % kWarp;
  uint32_t samples[kSamples / kThreads];
#pragma unroll
  for (int i = 0; i < kSamples / kThreads; ++i) {
    samples[i] = masks[(i * kThreads + thread) * count / kSamples];
  }
  for (int bit = 0; bit < bits; ++bit) {
    int own = 0;
#pragma unroll
    for (const uint32_t sample : samples)
      own += __popc(__ballot_sync(kAllLanes, sample >> bit & 1));
    if (lane == 0) ranking.counts[thread / kWarp][bit] = own;
  }
  __syncthreads();
  if (thread < bits) {
    int total = 0;
    for (const auto& of_warp : ranking.counts) total += of_warp[thread];
    ranking.totals[thread] = total * 32 + thread;  // no two are equal
  }
  __syncthreads();
  if (thread < bits) {
    int commoner = 0;
    for (int bit = 0; bit < bits; ++bit) commoner += ranking.totals[bit] > ranking.totals[thread];
    ranking.places[thread] = commoner;
  }
  __syncthreads();
  for (int64_t column = int64_t{blockIdx.x} * kThreads + thread; column < count;
       column += int64_t{gridDim.x} * kThreads) {
    const uint32_t mask = masks[column];
    uint32_t moved = 0;
    for (int bit = 0; bit < bits; ++bit) moved |= (mask >> bit & 1) << ranking.places[bit];
    keys[column] = ~UnsortedTable::GrayRank(moved);
  }
}

struct TileFilling {
  const int32_t *cells, *order, *row_of_column;
  int volume;
  int64_t count;
  int32_t *rows, *inputs;
  int32_t *active, *active_counts;
  uint32_t* present;
  int64_t* present_counts;
};

// A block fills one tile, and a warp one band. Shared memory has a flag for each element and band.
__global__ void __launch_bounds__(kTileRows) FillTiles(TileFilling job) {
  static_assert(kBandRows == kWarp && kBands == sizeof(uint32_t));
  constexpr int kAtOnce = 8;  // loads in flight
  const int64_t tile = blockIdx.x, slot = tile * kTileRows + threadIdx.x;
  const int64_t slots = int64_t{gridDim.x} * kTileRows;
  const int band = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int32_t column = slot < job.count ? job.order[slot] : -1;
  job.rows[slot] = job.row_of_column && column >= 0 ? job.row_of_column[column] : column;
  for (int first = 0; first < job.volume; first += kAtOnce) {
    int32_t inputs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const bool exists = column >= 0 && first + i < job.volume;
      inputs[i] = exists ? job.cells[(first + i) * job.count + column] : -1;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= job.volume) break;
      const int64_t place = (first + i) * slots + slot;
      job.inputs[place] = inputs[i];
      const uint32_t word = __ballot_sync(kAllLanes, inputs[i] >= 0);
      if (lane != 0) continue;
      job.present[place / kWarp] = word;
      job.present_counts[place / kWarp] = __popc(word);
      shared_memory[(first + i) * kBands + band] = word != 0;
    }
  }
  if (slot == 0) {
    job.present[job.volume * slots / kWarp] = 0;
    job.present_counts[job.volume * slots / kWarp] = 0;
  }
  __syncthreads();
  if (band != 0) return;
  int used = 0;
  for (int element = lane; element - lane < job.volume; element += kWarp) {
    const bool has = element < job.volume && reinterpret_cast<uint32_t*>(shared_memory)[element];
    const uint32_t kept = __ballot_sync(kAllLanes, has);
    const int place = used + __popc(kept & ((1u << lane) - 1));
    if (has) job.active[tile * job.volume + place] = element;
    used += __popc(kept);
  }
  if (lane == 0) job.active_counts[tile] = used;
}

}  // namespace

Array<int32_t> UnsortedTable::OrderOfColumns(CudaBackend& backend) const {
  if (volume_ == 1) return columns_;
  const int64_t count = masks_.size();
  const int bits = std::min(volume_, 32);
  if (!IsSortedByRarity(volume_)) return SortPairs(backend, masks_, columns_, bits).values;
  const Array<uint32_t> keys(backend, count);
  Launch(backend, "KeysByRarity", KeysByRarity,
         {CeilDiv(count, 4 * kThreads), kThreads, sizeof(BitRanking)}, masks_.data(), count, bits,
         keys.data());
  return SortPairs(backend, keys, columns_, bits).values;
}

Table UnsortedTable::Sort(CudaBackend& backend, const Array<int32_t>& rows) const {
  const int64_t volume = volume_, count = masks_.size(), tiles = CeilDiv(count, kTileRows);
  const int64_t words = volume * tiles * kBands + 1;
  const Array<int32_t> order = OrderOfColumns(backend);
  const Table table{{backend, tiles * kTileRows},
                    {backend, volume * tiles * kTileRows},
                    {},
                    {backend, tiles * volume},
                    {backend, tiles},
                    {backend, words},
                    {backend, words}};
  Launch(
      backend, "FillTiles", FillTiles, {tiles, kTileRows, size_t(volume * kBands)},
      TileFilling{cells_.data(), order.data(), rows.data(), int(volume), count, table.rows.data(),
                  table.inputs.data(), table.active.data(), table.active_counts.data(),
                  table.present.data(), table.present_counts.data()});
  return table;
}

}  // namespace tfsc::cuda
