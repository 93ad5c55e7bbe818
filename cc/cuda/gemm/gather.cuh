// Fills a block's stages from its tile's stream of pieces.
#pragma once

#include "cc/cuda/gemm/tile_job.cuh"

namespace tfsc::cuda {

// A line for each row, one for each column and, for plain multiply-adds, each row piece's scale.
template <int kColumns, bool kTensorCores>
struct ConvolveStage {
  static constexpr int kFilter = kTileRows * kLineBytes, kScales = kFilter + kColumns * kLineBytes;
  static constexpr int kBytes = kScales + (kTensorCores ? 0 : kTileRows * kLinePieces * 4);

  // Of a quad's four rows.
  static __device__ uint32_t ScalesAt(uint32_t piece) {
    return kScales + Warp() * kWarp * 16 + Swizzled(Quad(), piece);
  }
};

// A thread follows one piece of each line. It reads the piece's element two steps ahead, and its
// rows one step ahead, so that no copy waits for its address. Past the stream's end it reads the
// last element again, because choosing between two values would wait for the one that was read.
template <class T, int kColumns, bool kTensorCores>
class Gather {
  using Stage = ConvolveStage<kColumns, kTensorCores>;

 public:
  __device__ __forceinline__ Gather(const TileJob<T>& job, const TilePlace& place)
      : job_(job),
        active_(Pinned(job.active + place.tile * int(job.conv.kernel_volume))),
        table_(Pinned(job.inputs + place.QuadSlot())),
        features_(Pinned(job.features.Piece(place.group, 0))),
        filter_(Pinned(job.filter + (int64_t{place.panel} * job.tiling.most_steps * kColumns +
                                     threadIdx.x / kLinePieces) *
                                        kLineBytes)),
        band_(Pinned(Warp() * kBandRows * kLineBytes + Swizzled(Quad(), Seat()))),
        columns_(Pinned(Stage::kFilter + Swizzled(threadIdx.x / kLinePieces, Seat()))),
        last_(job.active_counts[place.tile] - 1),
        whole_elements_(kLinePieces / job.tiling.pieces),
        more_pieces_(kLinePieces % job.tiling.pieces) {
    const int pieces = (last_ + 1) * job.tiling.pieces, all = CeilDiv(pieces, kLinePieces);
    const int part = job.first_part + place.part, first = all * part / job.parts;
    const int own = first * kLinePieces + Seat();
    steps = all * (part + 1) / job.parts - first;
    left_ = pieces - own;
    cursor_ = own / job.tiling.pieces;
    next_piece_ = own % job.tiling.pieces;
    if (steps == 0) return;
    ReadElement();
    Advance();
  }

  // Whether the warp's band has any row in this step.
  __device__ __forceinline__ bool Load(uint32_t stage) {
    const bool exists = left_ > 0;
    const int32_t inputs[] = {inputs_.x, inputs_.y, inputs_.z, inputs_.w};
    // One comparison with this tells that both the piece and its row exist.
    const uint32_t bound = Pinned(exists ? 1u << 31 : 0);
    const bool any =
        __any_sync(kAllLanes, uint32_t(inputs[0] & inputs[1] & inputs[2] & inputs[3]) < bound);
    if (any) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        CopyPiece(stage + band_ + i * 8 * kLineBytes,
                  from_ + int64_t{inputs[i]} * job_.features.pitch, uint32_t(inputs[i]) < bound);
      }
      if constexpr (!kTensorCores) StoreShared(stage + Stage::ScalesAt(Seat()), Scales(inputs));
    }
#pragma unroll
    for (int at = 0; at < kColumns * kLineBytes; at += kTileThreads * kPieceBytes) {
      CopyPiece(stage + columns_ + at, weights_ + at, exists);
    }
    left_ -= kLinePieces;
    Advance();
    return any;
  }

  int steps;

 private:
  __device__ __forceinline__ void ReadElement() {
    next_element_ = __ldg(active_ + std::min(cursor_, last_));
  }

  __device__ __forceinline__ void Advance() {
    const uint32_t along = next_element_ * job_.tiling.pieces + next_piece_;
    cells_ = table_ + next_element_ * job_.slots;
    inputs_ = __ldg(reinterpret_cast<const int4*>(cells_));
    from_ = features_ + uint32_t(next_piece_ * kPieceBytes);
    weights_ = filter_ + uint64_t{along / kLinePieces} * (kColumns * kLineBytes) +
               along % kLinePieces * kPieceBytes;
    cursor_ += whole_elements_;
    next_piece_ += more_pieces_;
    if (next_piece_ >= job_.tiling.pieces) {
      next_piece_ -= job_.tiling.pieces;
      ++cursor_;
    }
    ReadElement();
  }

  __device__ __forceinline__ Pack<float, 4> Scales(const int32_t* inputs) const {
    Pack<float, 4> scales;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scales[i] = left_ > 0 && inputs[i] >= 0
                      ? job_.conv.PairScale(inputs[i], job_.edges, cells_ - job_.inputs + i)
                      : 0;
    }
    return scales;
  }

  const TileJob<T>& job_;
  const int32_t *const active_, *const table_;
  const char *const features_, *const filter_;
  const uint32_t band_, columns_;           // the thread's places in a stage
  const int last_;                          // of the tile's elements
  const int whole_elements_, more_pieces_;  // that a step passes
  int cursor_, next_element_ = 0, next_piece_;
  // For the coming step: the stream's pieces from its own on, and where that one comes from.
  int left_;
  const int32_t* cells_ = nullptr;
  int4 inputs_{};
  const char *from_ = nullptr, *weights_ = nullptr;
};

}  // namespace tfsc::cuda
