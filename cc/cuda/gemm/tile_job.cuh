// How a convolution is cut into tiles, and what their blocks are told.
//
// The channels of all the elements that a tile has form one stream of pieces. A step takes the next
// line of it, so no width is padded by more than a piece.
#pragma once

#include "cc/cuda/convolution.cuh"
#include "cc/cuda/cooperation.cuh"
#include "cc/cuda/gemm/aligned_rows.cuh"
#include "cc/cuda/gemm/fragments.cuh"
#include "cc/cuda/spread.cuh"

namespace tfsc::cuda {

static_assert(kTileRows == kTileThreads && kBandRows == kWarp, "Each warp multiplies one band.");

// Follows from shapes and types alone.
struct Tiling {
  Tiling(const CudaBackend& backend, const Convolution& conv) {
    const int64_t columns = conv.out_channels / conv.groups;
    // A scaled row would have to be rounded again to enter a tensor core.
    tensor_cores = !conv.input_scale && !conv.edge_scale && backend.UsesTensorCores(conv.type);
    const bool pads_96_less = RoundUp(columns, 96) < RoundUp(columns, 128);
    width = columns <= 32 ? 32 : columns <= 64 || !tensor_cores ? 64 : pads_96_less ? 96 : 128;
    column_blocks = CeilDiv(columns, width);
    panels = conv.groups * column_blocks;
    pieces = CeilDiv(conv.in_channels / conv.groups * SizeOf(conv.type), kPieceBytes);
    most_steps = CeilDiv(conv.kernel_volume * pieces, kLinePieces);
  }

  bool tensor_cores;
  int width, column_blocks;
  int panels;      // a panel is one group's block of columns
  int pieces;      // of one element's depth
  int most_steps;  // for a tile that has every element
};

template <class T>
struct TileJob {
  Conv<T> conv;
  Tiling tiling;
  AlignedRows features;
  int outputs, slots;  // a table has fewer than 2^31 cells
  const int32_t *rows, *inputs, *edges, *active, *active_counts;
  T* output;
  bool aligned_output;
  Spread<float>* spreads;  // [tiles, output channels], or null if they are not wanted
  Counters* counters;

  // [panels, most steps, width] lines, which the launch first fills, in `chunks`.
  char* filter = nullptr;
  int chunks = 0;

  // With few tiles, each one's steps are shared among `parts` blocks, whose sums are added in
  // order. A launch takes `launched_parts` of them: all, or one if memory is short.
  int parts = 1, first_part = 0, launched_parts = 1;
  Pack<float, 4>* part_sums = nullptr;
};

// What one block computes. Blocks past the last tile only help to pack the filter.
struct TilePlace {
  template <class T>
  __device__ explicit TilePlace(const TileJob<T>& job)
      : panel(blockIdx.x % job.tiling.panels),
        group(panel / job.tiling.column_blocks),
        part(blockIdx.x / job.tiling.panels % job.launched_parts),
        tile(blockIdx.x / job.tiling.panels / job.launched_parts) {}

  // A quad copies and sums the rows of four slots from here on. They lie 8 lines apart.
  __device__ int QuadSlot() const { return tile * kTileRows + threadIdx.x / 4 * 4; }

  int panel, group, part, tile;
};

// A warp's sums: 32 rows of kColumns.
template <int kColumns>
struct BandSums {
  static constexpr int kAcross = kColumns / kSide;
  Sums of[kAcross][2];
};

}  // namespace tfsc::cuda
