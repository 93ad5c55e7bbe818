// The memory in which one thread does a tile of a continuous convolution.
#pragma once

#include <algorithm>

#include "cc/core/continuous.h"

namespace tfsc::cpu {

// A "cell" is the sum of what one output row reads through one filter element. Summing first and
// multiplying afterwards takes a product for each cell in use, and not eight for each pair.
template <class Wide>
struct CellJob : ContinuousConvolution {
  static constexpr int64_t kMostRows = 96, kTileValues = 1 << 16;

  CellJob(const ContinuousConvolution& conv, int lanes)
      : ContinuousConvolution(conv),
        volume(grid.volume()),
        cell_size(RoundUp(in_channels, lanes)),
        width(RoundUp(out_channels, lanes)),
        // An odd number of vectors, so that one element's cells spread over the cache's sets.
        row_size((volume * cell_size / lanes | 1) * lanes),
        // The least rows keep a large filter from being read again for every few rows.
        tile_rows(std::clamp<int64_t>(kTileValues / (volume * in_channels),
                                      row_size > 1 << 18 ? 1 : 24, kMostRows)) {}

  // Cells, then a row of sums for each row of the tile. All start as zeros, and are left so.
  int64_t scratch_size() const { return tile_rows * (row_size + width); }
  int64_t mark_count() const { return tile_rows * volume; }

  int64_t volume, cell_size, width, row_size, tile_rows;
  const Wide* packed_filter = nullptr;
  const Wide* output_gradient = nullptr;
};

template <class Wide>
struct CellTile {
  int64_t first_row, rows;
  Wide* scratch;
  uint16_t* marks;  // [rows, volume]: whether each cell is in use. Bytes would alias everything.
};

}  // namespace tfsc::cpu
