// The CPU's convolution plan: output rows in tiles, and each tile's pairs by kernel element.
#pragma once

#include <algorithm>
#include <vector>

#include "cc/core/backend.h"

namespace tfsc::cpu {

inline constexpr int kChunkTiles = 16;  // whose filter gradients are summed apart

// A tile's sums stay in cache while it is worked on, and no other tile writes its rows.
struct Tile {
  // Pairs from the previous segment's end to this one's.
  struct Segment {
    int32_t element;
    int32_t end;
  };

  std::vector<Segment> segments;  // ascending by element; none is empty
  Array<int32_t> input;           // each pair's input row
  Array<uint16_t> slot;           // each pair's output, counted from the tile's first
  Array<int32_t> edge;            // each pair's edge; empty in a kernel map
};

struct TiledPlan final : ConvPlan {
  TiledPlan(int64_t inputs, int64_t outputs, int threads)
      : inputs(inputs),
        outputs(outputs),
        tile_rows(TileRows(outputs, threads)),
        tiles(CeilDiv(outputs, tile_rows)) {}

  // Each tile reads the whole filter, so a small cloud gets only enough to share among the threads.
  // Those fit one chunk, so the filter gradient's order of summation does not follow the threads.
  static int64_t TileRows(int64_t outputs, int threads) {
    constexpr int64_t kLeast = 96, kMost = 512;
    const int64_t tiles =
        std::clamp<int64_t>(RoundUp(CeilDiv(outputs, kMost), threads), 1, kChunkTiles);
    return std::clamp(CeilDiv(outputs, tiles), kLeast, kMost);
  }

  int64_t RowsIn(int64_t tile) const { return std::min(tile_rows, outputs - tile * tile_rows); }

  int64_t OutputRow(int64_t tile, int64_t slot) const {
    const int64_t position = tile * tile_rows + slot;
    return row_order.empty() ? position : row_order[position];
  }

  int64_t inputs;
  int64_t outputs;
  int64_t tile_rows;
  std::vector<Tile> tiles;
  // Kernel maps tile the rows in spatial order, so that a tile's pairs share input rows however
  // the user's rows are ordered. Empty means row order.
  Array<int32_t> row_order;
};

// Turns each element's number of pairs into the place of its first, and gives the segments.
std::vector<Tile::Segment> SegmentsOf(int32_t* counts, int64_t kernel_volume);

// Gives a kernel map's empty `plan` the pairs of its mirrored reverse, exchanged.
void FillFromReverse(Allocator& allocator, const TiledPlan& reverse, int64_t kernel_volume,
                     TiledPlan& plan);

}  // namespace tfsc::cpu
