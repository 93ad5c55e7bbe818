// The layout of a map that the tiled convolution reads.
#pragma once

#include <algorithm>

#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {

// A block multiplies a tile of rows, and each of its warps one band of them.
constexpr int kTileRows = 128, kBandRows = 32, kBands = kTileRows / kBandRows;

// The input that each output row reads through each kernel element. Rows with like sets of elements
// stand together in "slots", so that a tile or band can skip the elements that none of them has.
struct Table {
  static bool Fits(int64_t volume, int64_t rows) {
    return volume <= 512 && volume * rows <= int64_t{1} << 29;
  }

  int64_t slots() const { return rows.size(); }
  int64_t tiles() const { return slots() / kTileRows; }

  Array<int32_t> rows;            // [slots]; -1 fills the last tile
  Array<int32_t> inputs;          // [K, slots]; -1 where there is none
  Array<int32_t> edges;           // the same shape; empty for a kernel map
  Array<int32_t> active;          // [tiles, K]: each tile's elements come first, ascending
  Array<int32_t> active_counts;   // [tiles]
  Array<uint32_t> present;        // a bit for each of `inputs` that is not -1, then an empty word
  Array<int64_t> present_counts;  // of each word's bits
};

// A table before its rows are sorted. Column n stands for row rows[n], or for n if that is empty.
// Its maker's own launches fill it, so that sorting needs none to prepare.
class UnsortedTable {
 public:
  struct View {
    // Before any of the column's cells is marked, in an earlier launch or by the same thread.
    __device__ void Start(int64_t column) const {
      // The complement puts busy tiles first, so that light ones fill the end of a launch.
      masks[column] = IsSortedByRarity(volume) ? 0 : ~0u;
      columns[column] = column;
    }

    // Past 32 elements, neighbouring ones share a bit.
    __device__ uint32_t BitOf(int element) const {
      return 1u << (volume <= 32 ? element : element * 32 / volume);
    }

    // Says which elements have a cell that is not -1. Threads may do so for different elements.
    __device__ void Mark(int64_t column, uint32_t bits) const {
      if (bits == 0) return;
      IsSortedByRarity(volume) ? atomicOr(masks + column, bits)
                               : atomicXor(masks + column, GrayRank(bits));
    }

    __device__ int32_t& Cell(int element, int64_t column) const {
      return cells[element * count + column];
    }

    int volume;
    int64_t count;
    int32_t *cells, *columns;
    uint32_t* masks;
  };

  UnsortedTable(CudaBackend& backend, int64_t volume, int64_t count)
      : volume_(volume),
        cells_(backend, volume * count),
        columns_(backend, count),
        masks_(backend, count) {}

  View view() const {
    return {volume_, masks_.size(), cells_.data(), columns_.data(), masks_.data()};
  }
  Table Sort(CudaBackend& backend, const Array<int32_t>& rows) const;

  // With few elements, each set of them fills tiles of its own anyway.
  static TFSC_ANYWHERE bool IsSortedByRarity(int volume) { return volume > 8; }

  // Neighbours in Gray order differ in one bit, where those in binary order may differ in all. The
  // rank of a mask is the exclusive or of its bits' ranks.
  static __device__ uint32_t GrayRank(uint32_t mask) {
    for (int shift = 1; shift < 32; shift *= 2) mask ^= mask >> shift;
    return mask;
  }

 private:
  Array<int32_t> OrderOfColumns(CudaBackend& backend) const;

  int volume_;
  Array<int32_t> cells_, columns_;
  Array<uint32_t> masks_;
};

}  // namespace tfsc::cuda
