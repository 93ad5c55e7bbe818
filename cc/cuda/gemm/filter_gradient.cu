// The filter gradient of one piece of an element's pairs, as the product of its gathered inputs,
// transposed, and its gathered output gradients. A block owns a tile of that product.
#include <string>

#include "cc/cuda/convolution.cuh"
#include "cc/cuda/gemm/products.cuh"

namespace tfsc::cuda {
namespace {

// A smaller tile takes more pairs in a step, so that each thread has as much to copy.
template <class T, int M, int N>
using GradientStage = Stage<T, M, N, 8192 / M / sizeof(T), Depth::kAcrossLines>;

template <class T>
struct PieceJob {
  Conv<T> conv;
  Wave wave;
  int depth_blocks, column_blocks;
  bool aligned_features, aligned_gradient;
};

template <class SomeStage, bool kTensorCores, class T>
__device__ __forceinline__ void SumPiece(const PieceJob<T>& job) {
  constexpr int kSharers = kThreads / SomeStage::kDepth;
  const Conv<T>& conv = job.conv;
  const Pieces& pairs = job.wave.pieces;
  const int tiles = job.depth_blocks * job.column_blocks, tile = blockIdx.x % tiles;
  const int group = blockIdx.x / tiles % conv.groups, held = blockIdx.x / tiles / conv.groups;
  const int first_depth = tile / job.column_blocks * SomeStage::kM;
  const int first_column = tile % job.column_blocks * SomeStage::kN;
  const int depth = conv.depth - first_depth, columns = conv.columns - first_column;
  const int channel = group * conv.depth + first_depth,
            column = group * conv.columns + first_column;
  const Pieces::Piece piece = pairs[job.wave.first + held];
  if (piece.begin >= piece.end) return;

  // Rows are read one step ahead, so that no copy waits for its address.
  const int line = threadIdx.x / kSharers;
  const uint32_t end = piece.end;
  uint32_t pair = piece.begin + line;
  int32_t input = 0, row = 0;
  const auto read_rows = [&] {
    if (pair >= end) return;
    input = pairs.inputs[pair];
    row = pairs.outputs[pair];
  };
  read_rows();

  Product<SomeStage, kTensorCores> product;
  const auto load = [&](SomeStage& stage) {
    const bool exists = pair < end;
    const T* const g = static_cast<const T*>(job.wave.output_gradient) + row * conv.out_channels;
    if (threadIdx.x == 0) stage.bands = BandsOf(depth);
    CopyLine<SomeStage::kM, kSharers>(conv.Row(input) + channel, exists ? depth : 0,
                                      job.aligned_features, stage.left[line]);
    CopyLine<SomeStage::kN, kSharers>(g + column, exists ? columns : 0, job.aligned_gradient,
                                      stage.right[line]);
    if (!kTensorCores && threadIdx.x % kSharers == 0) {
      stage.scales[line] =
          exists ? conv.PairScale(input, pairs.edges, pair) * conv.ScaleAt(conv.output_scale, row)
                 : 0;
    }
    pair += SomeStage::kDepth;
    read_rows();
  };
  RunPipeline<SomeStage>(CeilDiv(piece.end - piece.begin, SomeStage::kDepth), load,
                         [&](const SomeStage& stage) { product.Add(stage); });

  float* const corner = static_cast<float*>(job.wave.sums) +
                        (held * conv.depth + first_depth) * conv.out_channels + column;
  using Sums = Patch<SomeStage>;
  Sums::Drain(product, [&](int round) {
    if (Sums::OwnRow(round) >= depth) return;
    float* const to = corner + Sums::OwnRow(round) * conv.out_channels;
    for (int pack = 0; pack < Sums::kPacks && Sums::OwnColumn(pack) < columns; ++pack) {
      const int c = Sums::OwnColumn(pack);
      if (conv.columns % 4 == 0) {
        Store(Load<4>(Sums::Own(pack)), to + c);
      } else {
        for (int i = 0; i < 4 && c + i < columns; ++i) to[c + i] = Sums::Own(pack)[i];
      }
    }
  });
}

template <class SomeStage, bool kTensorCores>
__global__ void __launch_bounds__(kThreads, 2)
    SumPieceTiles(PieceJob<typename SomeStage::Value> job) {
  if constexpr (kProductExists<SomeStage, kTensorCores>) {
    SumPiece<SomeStage, kTensorCores>(job);
  } else {
    __trap();
  }
}

template <class T, int M, int N, bool kTensorCores>
void Run(CudaBackend& backend, const Conv<T>& conv, const Wave& wave) {
  using SomeStage = GradientStage<T, M, N>;
  const PieceJob<T> job{conv,
                        wave,
                        int(CeilDiv(conv.depth, M)),
                        int(CeilDiv(conv.columns, N)),
                        IsAligned(conv.features) && conv.depth % SomeStage::kPiece == 0,
                        IsAligned(wave.output_gradient) && conv.columns % SomeStage::kPiece == 0};
  static const std::string name = "SumPieceTiles " + std::to_string(M) + "x" + std::to_string(N);
  Launch(backend, name.c_str(), SumPieceTiles<SomeStage, kTensorCores>,
         {wave.count * conv.groups * job.depth_blocks * job.column_blocks, kThreads,
          kStages * sizeof(SomeStage)},
         job);
}

template <class T>
void Choose(CudaBackend& backend, const Conv<T>& conv, const Wave& wave) {
  const bool scaled = conv.input_scale || conv.edge_scale || conv.output_scale;
  if (!backend.UsesTensorCores(conv.type) || scaled)
    return Run<T, 64, 64, false>(backend, conv, wave);
  const int width = TileWidth(conv.columns, 128);
  (width == 32                       ? Run<T, 64, 32, true>
   : width == 64 || conv.depth <= 64 ? Run<T, 64, 64, true>
   : width == 96                     ? Run<T, 128, 96, true>
                                     : Run<T, 128, 128, true>)(backend, conv, wave);
}

}  // namespace

// About 1,024 blocks of 64 by 64, or their equal in larger tiles.
int64_t PiecesForTiles(const Convolution& conv) {
  return CeilDiv(1024, conv.groups * CeilDiv(conv.in_channels / conv.groups, 64) *
                           CeilDiv(conv.out_channels / conv.groups, 64));
}

void SumPiecesByTiles(CudaBackend& backend, const Convolution& conv, const Wave& wave) {
  WithType(conv.type, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!std::is_same_v<T, double>) Choose(backend, Conv<T>(conv), wave);
  });
}

}  // namespace tfsc::cuda
