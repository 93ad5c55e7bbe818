// What the convolution kernels share.
#pragma once

#include "cc/cuda/gemm/aligned_rows.cuh"
#include "cc/cuda/normalization.cuh"
#include "cc/cuda/plan.cuh"

namespace tfsc::cuda {

// A convolution with its arrays typed. A "column" is an output channel.
template <class T>
struct Conv : Convolution {
  using Wide = WideOf<T>;

  explicit Conv(const Convolution& conv)
      : Convolution(conv),
        depth(in_channels / groups),
        columns(out_channels / groups),
        ending{then ? *then : Normalization{}} {}

  const Plan& Layouts() const { return static_cast<const Plan&>(*plan); }

  __device__ const T* Row(int64_t input) const {
    return static_cast<const T*>(features) + input * in_channels;
  }

  __device__ int64_t FilterElement(int64_t element) const {
    return mirrored ? kernel_volume - 1 - element : element;
  }

  // Where the weights start that lead to one column.
  __device__ int64_t FirstWeight(int64_t element, int64_t column) const {
    const int64_t first = FilterElement(element) * depth * out_channels;
    if (!transpose_filter) return first + column;
    return first + (groups == 1 ? column * in_channels
                                : column % columns * in_channels + column / columns * depth);
  }
  // The `d`th of them. A GPU computes with an int8 filter in float.
  __device__ Wide Weight(int64_t first, int64_t d, int64_t column) const {
    const int64_t at = first + d * (transpose_filter ? 1 : out_channels);
    if (!filter_scale) return static_cast<const Wide*>(filter)[at];
    return static_cast<const int8_t*>(filter)[at] * static_cast<const float*>(filter_scale)[column];
  }
  // The tiles hold weights in the features' type, so the other kernels round them alike.
  static __device__ Wide Rounded(Wide value) { return Wide(T(value)); }

  // What an input adds to a column through an element, before its scales.
  __device__ Wide Dot(int64_t input, int64_t element, int64_t column) const {
    const T* const x = Row(input) + column / columns * depth;
    const int64_t first = FirstWeight(element, column);
    Wide dot = 0;
    for (int64_t d = 0; d < depth; ++d) dot += Wide(x[d]) * Rounded(Weight(first, d, column));
    return dot;
  }

  static __device__ Wide ScaleAt(const void* scales, int64_t i) {
    return scales ? static_cast<const Wide*>(scales)[i] : 1;
  }

  // All of a pair's scales but the output's. `edges` is null where edges are in order.
  __device__ Wide PairScale(int64_t input, const int32_t* edges, int64_t place) const {
    const Wide scale = ScaleAt(input_scale, input);
    return edge_scale ? scale * ScaleAt(edge_scale, edges ? edges[place] : place) : scale;
  }

  // All that follows the sum, for N columns of R rows.
  template <int R, int N, class Index>
  __device__ __forceinline__ void Finish(Pack<Wide, N> (&sums)[R], const Index (&rows)[R],
                                         int64_t column) const {
    if (bias || output_scale) {
      for (int r = 0; r < R; ++r) {
        const Wide scale = ScaleAt(output_scale, rows[r]);
        for (int i = 0; i < N; ++i) {
          const Wide shift = bias ? static_cast<const Wide*>(bias)[column + i] : 0;
          sums[r][i] = MultiplyAdd(sums[r][i], scale, shift);
        }
      }
    }
    for (int i = 0; i < R * N && relu; ++i) sums[i / N][i % N] = Relu(sums[i / N][i % N]);
    if (!then) return;
    for (int i = 0; i < R * N; ++i) sums[i / N][i % N] = Rounded(sums[i / N][i % N]);
    ending.Apply(sums, rows, column);
  }

  template <int N>
  __device__ void Write(int64_t row, int64_t column, const Pack<Wide, N>& sums,
                        void* output) const {
    Pack<Wide, N> values[] = {sums};
    Finish(values, {row}, column);
    Store(values[0], static_cast<T*>(output) + row * out_channels + column);
  }

  int64_t depth, columns;  // of one group
  Norm<T> ending;          // a copy of `*then`, which is in the host's memory
};

// Whether a result can be finished and written in packs of four.
inline bool CanPackOutput(const Convolution& conv, const void* output) {
  return CanPack(conv.out_channels, {output}) && (!conv.then || CanPack(*conv.then));
}

// Whether padding a group to a tile wastes little enough, and its sizes fit the kernels' ints.
inline bool SuitsTiles(const Convolution& conv) {
  const auto [narrow, wide] = std::minmax(conv.in_channels, conv.out_channels);
  return conv.type != FloatType::kFloat64 && wide < 1 << 22 &&
         (conv.groups == 1 || narrow / conv.groups >= 8);
}

// The pairs are cut at each multiple of a chunk, into at most `chunks`, and wherever an element
// ends. The piece of element k in chunk c has the number c + k. So the host can bound the number of
// pieces without knowing that of the pairs.
struct Pieces {
  static constexpr int kLeastChunk = 256;

  struct Piece {
    int64_t begin, end;
  };

  __device__ uint32_t Chunk() const {
    const uint32_t even = (uint32_t(splits[volume]) + chunks - 1) / chunks;
    return even < kLeastChunk ? kLeastChunk : RoundUp(even, 64);
  }

  __device__ int64_t First(int64_t element, uint32_t chunk) const {
    return uint32_t(splits[element]) / chunk + element;
  }
  __device__ int64_t End(int64_t element, uint32_t chunk) const {
    return splits[element] == splits[element + 1]
               ? First(element, chunk)
               : uint32_t(splits[element + 1] - 1) / chunk + 1 + element;
  }

  // Empty for the numbers that no piece has.
  __device__ Piece operator[](int64_t number) const {
    const uint32_t chunk = Chunk();
    const int64_t element =
        PartitionPoint(volume, [&](int64_t k) { return First(k, chunk) <= number; }) - 1;
    const int64_t start = (number - element) * chunk;
    return {std::max(start, splits[element]), std::min(start + chunk, splits[element + 1])};
  }

  int64_t volume;
  uint32_t chunks;
  const int64_t* splits;
  const int32_t *inputs, *outputs, *edges;
};

// Some consecutive pieces, and room for the [depth, output channels] sums of each.
struct Wave {
  Pieces pieces;
  int64_t first, count;
  void* sums;
  const void* output_gradient;
};

// The tuned kernels, for convolutions that suit tiles.

// Also gives the output's moments, unless those are null.
void ConvolveByTiles(CudaBackend& backend, const Convolution& conv, const Table& table,
                     void* output, void* mean, void* variance);
int64_t MultiplyAddsOfTiles(CudaBackend& backend, const Convolution& conv, const Table& table);
// How many pieces keep a GPU busy.
int64_t PiecesForTiles(const Convolution& conv);
void SumPiecesByTiles(CudaBackend& backend, const Convolution& conv, const Wave& wave,
                      const AlignedRows& features, const AlignedRows& gradient);

}  // namespace tfsc::cuda
