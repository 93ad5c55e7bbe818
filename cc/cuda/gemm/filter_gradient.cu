// The filter gradient of one piece of an element's pairs, as the product of its gathered inputs,
// transposed, and its gathered output gradients. A block owns a square tile of that product.
#include <string>

#include "cc/cuda/convolution.cuh"
#include "cc/cuda/gemm/fragments.cuh"
#include "cc/cuda/gemm/self_check.cuh"

namespace tfsc::cuda {
namespace {

template <class T>
struct PieceJob {
  Conv<T> conv;
  Wave wave;
  AlignedRows features, gradient;
  int depth_blocks, column_blocks;
};

// The warps share a large tile two by two. In a small one each has all sums, of pairs of its own.
template <class T, int kTile>
struct Shape {
  static constexpr int kWarpsAcross = kTile > 64 ? 2 : 1;
  static constexpr int kTeams = kTileWarps / (kWarpsAcross * kWarpsAcross);
  static constexpr int kUnits = kTile / kSide / kWarpsAcross;  // products along a warp's side
  static constexpr int kSlices = kTile == 64 ? 1 : 2;          // and along its depth, in a step
  static constexpr int kPairs = kTeams * kSlices * kProductDepth<T>;

  // A stage has a block of lines, one for each pair, for every 64 bytes of each operand's channels.
  static constexpr int kBlocks = kTile * sizeof(T) / kLineBytes, kBlockBytes = kPairs * kLineBytes;
  static constexpr int kOperandBytes = kBlocks * kBlockBytes, kScales = 2 * kOperandBytes;

  static __device__ uint32_t Team() { return kTeams > 1 ? Warp() : 0; }
  // Which 16 channels of an operand the warp's ith product has.
  static __device__ uint32_t Unit(Operand operand, int i) {
    return kTeams > 1 ? i : 2 * i + (operand == kLeft ? Warp() / 2 : Warp() % 2);
  }

  // Loads the warp's first product of a stage.
  static __device__ Across<T> Reader(Operand operand) {
    const uint32_t piece = Unit(operand, 0) * Across<T>::kPieces;
    return {operand,
            operand * kOperandBytes + piece / kLinePieces * kBlockBytes +
                Team() * (kPairs / kTeams) * kLineBytes,
            piece % kLinePieces};
  }

  Sums sums[kUnits][kUnits];
};

template <class T, int kTile, bool kTensorCores>
using PipelineOf = Pipeline<Shape<T, kTile>::kScales +
                            (kTensorCores ? 0 : Shape<T, kTile>::kPairs * sizeof(float))>;

// Two warps copy each operand. Rows are read one step ahead, so that no copy waits for its address.
template <class T, int kTile, bool kTensorCores>
class PairGather {
  using Tile = Shape<T, kTile>;
  static constexpr int kTurnLines = kTileThreads / 2 / kLinePieces;
  static constexpr int kTurns = Tile::kPairs / kTurnLines;

 public:
  __device__ __forceinline__ PairGather(const PieceJob<T>& job, Pieces::Piece piece, int group,
                                        int first_depth, int first_column)
      : job_(job), left_(piece.end - piece.begin - Line()) {
    const AlignedRows rows = Side() == kLeft ? job.features : job.gradient;
    const int own =
        (Side() == kLeft ? first_depth : first_column) * sizeof(T) / kPieceBytes + Seat();
    from_ = Pinned(rows.Piece(group, own));
    to_ = Pinned(Side() * Tile::kOperandBytes + Swizzled(Line(), Seat()));
    pitch_ = rows.pitch;
    pieces_ = Pinned(rows.pieces - own);
    indices_ =
        (Side() == kLeft ? job.wave.pieces.inputs : job.wave.pieces.outputs) + piece.begin + Line();
    ReadRows();
  }

  __device__ __forceinline__ void Load(uint32_t stage) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const char* const from = from_ + int64_t{rows_[turn]} * pitch_;
      const int pieces = rows_[turn] < 0 ? 0 : pieces_;
#pragma unroll
      for (int block = 0; block < Tile::kBlocks; ++block) {
        CopyPiece(stage + to_ + block * Tile::kBlockBytes + turn * kTurnLines * kLineBytes,
                  from + block * kLineBytes, block * kLinePieces < pieces);
      }
    }
    if (!kTensorCores && threadIdx.x < Tile::kPairs) {
      StoreShared(stage + Tile::kScales + threadIdx.x * sizeof(float), Scale(threadIdx.x - Line()));
    }
    indices_ += Tile::kPairs;
    left_ -= Tile::kPairs;
    ReadRows();
  }

 private:
  static __device__ uint32_t Side() { return Warp() / 2; }
  static __device__ uint32_t Line() { return threadIdx.x / kLinePieces % kTurnLines; }

  __device__ __forceinline__ void ReadRows() {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      rows_[turn] = turn * kTurnLines < left_ ? __ldg(indices_ + turn * kTurnLines) : -1;
    }
  }

  // Of the pair that lies `further` than the thread's own. The thread copies features.
  __device__ float Scale(int further) const {
    const Pieces& pairs = job_.wave.pieces;
    if (further >= left_) return 0;
    const int64_t pair = indices_ - pairs.inputs + further;
    return job_.conv.PairScale(pairs.inputs[pair], pairs.edges, pair) *
           job_.conv.ScaleAt(job_.conv.output_scale, pairs.outputs[pair]);
  }

  const PieceJob<T>& job_;
  int left_;  // pairs from the thread's next one on
  uint32_t to_;
  const char* from_;
  const int32_t* indices_;
  int pitch_, pieces_;
  int32_t rows_[kTurns];
};

template <class T, int kTile>
__device__ __forceinline__ void MultiplyOnTensorCores(uint32_t stage, const Across<T> (&readers)[2],
                                                      Shape<T, kTile>& tile) {
  using Tile = Shape<T, kTile>;
#pragma unroll
  for (int slice = 0; slice < Tile::kSlices; ++slice) {
    const auto load = [&](Operand operand, int i) {
      const uint32_t piece = i * Tile::kWarpsAcross * Across<T>::kPieces;
      return readers[operand].Load(
          stage + slice * kProductDepth<T> * kLineBytes + piece / kLinePieces * Tile::kBlockBytes,
          piece % kLinePieces);
    };
    Fragment left[Tile::kUnits];
#pragma unroll
    for (int i = 0; i < Tile::kUnits; ++i) left[i] = load(kLeft, i);
#pragma unroll
    for (int j = 0; j < Tile::kUnits; ++j) {
      const Fragment right = load(kRight, j);
#pragma unroll
      for (int i = 0; i < Tile::kUnits; ++i) AddProduct<T>(tile.sums[i][j], left[i], right);
    }
  }
}

// Each lane has the same sums as it would have with TF32.
template <class T, int kTile>
__device__ __forceinline__ void MultiplyPlainly(uint32_t stage, Shape<T, kTile>& tile) {
  using Tile = Shape<T, kTile>;
  constexpr int kOwnPairs = Tile::kPairs / Tile::kTeams;
#pragma unroll 1
  for (uint32_t line = Tile::Team() * kOwnPairs; line < (Tile::Team() + 1) * kOwnPairs; ++line) {
    const auto at = [&](Operand operand, int i, uint32_t channel) {
      const uint32_t byte = (Tile::Unit(operand, i) * kSide + channel) * sizeof(T);
      return stage + operand * Tile::kOperandBytes + byte / kLineBytes * Tile::kBlockBytes +
             Swizzled(line, byte / kPieceBytes % kLinePieces) + byte % kPieceBytes;
    };
    const float scale = LoadShared<float>(stage + Tile::kScales + line * sizeof(float));
    Pack<float, 2> left[Tile::kUnits];
#pragma unroll
    for (int i = 0; i < Tile::kUnits; ++i) {
      left[i] = Widened(LoadShared<Pack<T, 2>>(at(kLeft, i, 2 * Quad())));
      left[i] = {{left[i][0] * scale, left[i][1] * scale}};
    }
#pragma unroll
    for (int j = 0; j < Tile::kUnits; ++j) {
      const auto right = Widened(LoadShared<Pack<T, 4>>(at(kRight, j, 4 * Seat())));
#pragma unroll
      for (int i = 0; i < Tile::kUnits; ++i) {
#pragma unroll
        for (int k = 0; k < 8; ++k) {
          tile.sums[i][j].halves[k % 2][k / 2] += left[i][k / 4] * right[k % 4];
        }
      }
    }
  }
}

// Leaves the totals in the first team. One row of products at a time passes through shared memory.
template <class Tile>
__device__ __forceinline__ void JoinTeams(Tile& tile) {
  const auto kept = [](int team, int j) -> Pack<float, 4>& {
    return reinterpret_cast<Pack<float, 4>*>(
        shared_memory)[(j * kTileWarps + team) * kWarp + Lane()];
  };
#pragma unroll
  for (int i = 0; i < Tile::kUnits; ++i) {
#pragma unroll
    for (int j = 0; j < 2 * Tile::kUnits; ++j) kept(Warp(), j) = tile.sums[i][j / 2].halves[j % 2];
    __syncthreads();
#pragma unroll 1
    for (int team = 1; team < Tile::kTeams && Warp() == 0; ++team) {
#pragma unroll
      for (int j = 0; j < 2 * Tile::kUnits; ++j) {
        const Pack<float, 4> other = kept(team, j);
#pragma unroll
        for (int k = 0; k < 4; ++k) tile.sums[i][j / 2].halves[j % 2][k] += other[k];
      }
    }
    __syncthreads();
  }
}

template <class T, int kTile, bool kTensorCores>
__global__ void __launch_bounds__(kTileThreads, 2)
    SumPieceTiles(TFSC_GRID_CONSTANT PieceJob<T> job) {
  if (kTensorCores && !HasTensorCores<T>()) return __trap();
  using Tile = Shape<T, kTile>;
  const Conv<T>& conv = job.conv;
  const uint32_t tiles = job.depth_blocks * job.column_blocks, groups = conv.groups;
  const int own = blockIdx.x % tiles, group = blockIdx.x / tiles % groups;
  const int held = blockIdx.x / tiles / groups;
  const int first_depth = own / job.column_blocks * kTile;
  const int first_column = own % job.column_blocks * kTile;
  const Pieces::Piece piece = job.wave.pieces[job.wave.first + held];
  if (piece.begin >= piece.end) return;

  PairGather<T, kTile, kTensorCores> gather(job, piece, group, first_depth, first_column);
  const Across<T> readers[] = {Tile::Reader(kLeft), Tile::Reader(kRight)};
  Tile tile{};
  PipelineOf<T, kTile, kTensorCores>::Run(
      CeilDiv(piece.end - piece.begin, Tile::kPairs),
      [&](uint32_t stage) {
        gather.Load(stage);
        return true;
      },
      [&](uint32_t stage) {
        if constexpr (kTensorCores) {
          MultiplyOnTensorCores(stage, readers, tile);
        } else {
          MultiplyPlainly(stage, tile);
        }
      });
  if constexpr (Tile::kTeams > 1) JoinTeams(tile);
  if (Tile::Team() > 0) return;

  using Layout = Across<std::conditional_t<kTensorCores, T, float>>;
  float* const corner = static_cast<float*>(job.wave.sums) + held * conv.depth * conv.out_channels +
                        group * conv.columns;
#pragma unroll
  for (int i = 0; i < 2 * Tile::kUnits; ++i) {
    const int row = first_depth + Tile::Unit(kLeft, i / 2) * kSide + Layout::Row(i % 2);
    if (row >= conv.depth) continue;
#pragma unroll
    for (int j = 0; j < Tile::kUnits; ++j) {
      Layout::ForRuns(tile.sums[i / 2][j], i % 2, [&](int in_unit, const auto& sums) {
        const int column = first_column + Tile::Unit(kRight, j) * kSide + in_unit;
        StoreRun(sums, corner + row * conv.out_channels + column, int(conv.columns) - column,
                 conv.columns % 4 == 0);
      });
    }
  }
}

template <class T, int kTile, bool kTensorCores>
void Run(CudaBackend& backend, PieceJob<T> job) {
  if (kTensorCores) CheckAtFirstUse(backend, Family::kFilterGradient, job.conv.type, kTile);
  job.depth_blocks = CeilDiv(job.conv.depth, kTile);
  job.column_blocks = CeilDiv(job.conv.columns, kTile);
  static const std::string name = "SumPieceTiles " + std::to_string(kTile);
  Launch(backend, name.c_str(), SumPieceTiles<T, kTile, kTensorCores>,
         {job.wave.count * job.conv.groups * job.depth_blocks * job.column_blocks, kTileThreads,
          PipelineOf<T, kTile, kTensorCores>::Bytes(backend)},
         job);
}

template <class T>
void RunAtWidth(CudaBackend& backend, const PieceJob<T>& job) {
  const Conv<T>& conv = job.conv;
  const bool scaled = conv.input_scale || conv.edge_scale || conv.output_scale;
  if (scaled || !backend.UsesTensorCores(conv.type)) return Run<T, 64, false>(backend, job);
  // A tile's products grow with its area, and its copies with its side.
  const int tile = std::min({128, 96, 64, 32}, [&](int a, int b) {
    const auto cost = [&](int side) {
      return CeilDiv(conv.depth, side) * CeilDiv(conv.columns, side) * side * (side + 128);
    };
    return cost(a) < cost(b);
  });
  (tile == 32   ? Run<T, 32, true>
   : tile == 64 ? Run<T, 64, true>
   : tile == 96 ? Run<T, 96, true>
                : Run<T, 128, true>)(backend, job);
}

}  // namespace

// About 1,024 blocks of 64 by 64, or their equal in larger tiles.
int64_t PiecesForTiles(const Convolution& conv) {
  return CeilDiv(1024, conv.groups * CeilDiv(conv.in_channels / conv.groups, 64) *
                           CeilDiv(conv.out_channels / conv.groups, 64));
}

void SumPiecesByTiles(CudaBackend& backend, const Convolution& conv, const Wave& wave,
                      const AlignedRows& features, const AlignedRows& gradient) {
  WithTileType(conv.type, [&](auto zero) {
    using T = decltype(zero);
    RunAtWidth(backend, PieceJob<T>{Conv<T>(conv), wave, features, gradient, 0, 0});
  });
}

}  // namespace tfsc::cuda
