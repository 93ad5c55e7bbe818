// How a convolution is cut into tiles, and what their blocks are told.
#pragma once

#include "cc/cuda/convolution.cuh"
#include "cc/cuda/gemm/products.cuh"

namespace tfsc::cuda {

constexpr int kStepBytes = 64;  // of each row's depth

template <class T, int kColumns>
using ConvolveStage = Stage<T, kTileRows, kColumns, kStepBytes / sizeof(T), Depth::kAlongLines>;

// Follows from shapes and types alone.
struct Tiling {
  // A narrow input, such as a network's first, would fill little of a step. Its kernel elements are
  // "bundled" instead: laid end to end along the depth, each padded to a multiple of this.
  static constexpr int kBundleUnit = 4;

  Tiling(const CudaBackend& backend, const Convolution& conv) {
    // A scaled row would have to be rounded again to enter a tensor core.
    const bool scaled = conv.input_scale || conv.edge_scale;
    const int64_t depth = conv.in_channels / conv.groups, columns = conv.out_channels / conv.groups;
    tensor_cores = !scaled && backend.UsesTensorCores(conv.type);
    step_depth = kStepBytes / SizeOf(conv.type);
    bundled = !scaled && conv.groups == 1 && conv.kernel_volume > 1 && depth <= step_depth / 4;
    width = bundled ? 32 : TileWidth(columns, tensor_cores ? 128 : 64);
    column_blocks = CeilDiv(columns, width);
    element_depth = RoundUp(depth, bundled ? kBundleUnit : step_depth);
    steps = CeilDiv(element_depth * (bundled ? conv.kernel_volume : 1), step_depth);
  }

  bool tensor_cores, bundled;
  int width, column_blocks;
  int step_depth, element_depth;
  int steps;  // for one element, or for all if they are bundled
};

template <class T>
struct TileJob {
  Conv<T> conv;
  Tiling tiling;
  int slots;  // a table has fewer than 2^31 cells
  const int32_t *rows, *inputs, *edges;
  const ActiveElement* active;
  const int32_t* active_counts;
  bool aligned_features, aligned_output;
  T* output;
  // [K unless bundled, groups, column blocks, steps], then one stage's right lines.
  const T* filter = nullptr;

  // With few tiles, each one's elements are shared among `parts` blocks, and the last to arrive
  // adds their sums in order. A launch takes `launched_parts` of them, each with sums of its own.
  int parts = 1, first_part = 0, launched_parts = 1;
  float* part_sums = nullptr;
  int* arrivals = nullptr;
};

// What one block computes. A panel is a group's block of columns.
struct TilePlace {
  template <class T>
  __device__ explicit TilePlace(const TileJob<T>& job)
      : panels(job.conv.groups * job.tiling.column_blocks),
        panel(blockIdx.x % panels),
        group(panel / job.tiling.column_blocks),
        part(blockIdx.x / panels % job.launched_parts),
        tile(blockIdx.x / panels / job.launched_parts) {}

  int panels, panel, group, part, tile;
};

}  // namespace tfsc::cuda
