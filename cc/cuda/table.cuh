// The layout of a map that the tiled convolution reads.
#pragma once

#include <algorithm>

#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {

// A block multiplies a tile of rows, and each of its warps a part of one band of them.
constexpr int kTileRows = 128, kBandRows = 32, kBands = kTileRows / kBandRows;

// A bit for each band that holds any of a tile's first `rows` rows.
TFSC_ANYWHERE inline uint16_t BandsOf(int64_t rows) {
  return (1 << (rows < kTileRows ? CeilDiv(rows, kBandRows) : kBands)) - 1;
}

// A kernel element, with a bit for each band of a tile in which some row has it.
struct alignas(4) ActiveElement {
  uint16_t element, bands;
};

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
  Array<ActiveElement> active;    // [tiles, K]: each tile's elements come first, ascending
  Array<int32_t> active_counts;   // [tiles]
  Array<uint32_t> present;        // a bit for each of `inputs` that is not -1, then an empty word
  Array<int64_t> present_counts;  // of each word's bits
};

// Sorts the columns of a [K, N] table. Column n stands for row rows[n], or for n if that is empty.
Table SortTable(CudaBackend& backend, const Array<int32_t>& cells, int64_t volume,
                const Array<int32_t>& rows);

}  // namespace tfsc::cuda
