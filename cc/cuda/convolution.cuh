// What the convolution kernels share.
#pragma once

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

  // The weights that lead to one column, `WeightStep()` apart.
  __device__ const Wide* Weights(int64_t element, int64_t column) const {
    return static_cast<const Wide*>(filter) + FilterElement(element) * depth * out_channels +
           (transpose_filter ? column % columns * in_channels + column / columns * depth : column);
  }
  __device__ int64_t WeightStep() const { return transpose_filter ? 1 : out_channels; }
  // The tiles hold weights in the features' type, so the other kernels round them alike.
  static __device__ Wide Rounded(Wide weight) { return Wide(T(weight)); }

  static __device__ Wide ScaleAt(const void* scales, int64_t i) {
    return scales ? static_cast<const Wide*>(scales)[i] : 1;
  }

  // All of a pair's scales but the output's. `edges` is null where edges are in order.
  __device__ Wide PairScale(int64_t input, const int32_t* edges, int64_t place) const {
    const Wide scale = ScaleAt(input_scale, input);
    return edge_scale ? scale * ScaleAt(edge_scale, edges ? edges[place] : place) : scale;
  }

  // All that follows the sum, for N columns. `residual` is what `ending` has for them.
  template <int N>
  __device__ Pack<Wide, N> Finish(int64_t row, int64_t column, Pack<Wide, N> sums,
                                  const Pack<Wide, N>& residual) const {
    const Wide scale = ScaleAt(output_scale, row);
    for (int i = 0; i < N; ++i) {
      sums[i] = bias ? MultiplyAdd(sums[i], scale, static_cast<const Wide*>(bias)[column + i])
                     : sums[i] * scale;
      if (relu) sums[i] = Relu(sums[i]);
    }
    if (!then) return sums;
    for (int i = 0; i < N; ++i) sums[i] = Wide(T(sums[i]));
    return ending.Apply(sums, column, residual);
  }

  template <int N>
  __device__ void Write(int64_t row, int64_t column, const Pack<Wide, N>& sums,
                        void* output) const {
    Store(Finish(row, column, sums, ending.template Residual<N>(row, column)),
          static_cast<T*>(output) + row * out_channels + column);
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
  return conv.type != FloatType::kFloat64 && wide < 1 << 24 &&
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

void ConvolveByTiles(CudaBackend& backend, const Convolution& conv, const Table& table,
                     void* output);
int64_t MultiplyAddsOfTiles(CudaBackend& backend, const Convolution& conv, const Table& table);
// How many pieces keep a GPU busy.
int64_t PiecesForTiles(const Convolution& conv);
void SumPiecesByTiles(CudaBackend& backend, const Convolution& conv, const Wave& wave);

}  // namespace tfsc::cuda
