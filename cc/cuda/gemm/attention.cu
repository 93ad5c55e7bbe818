// Attention on tensor cores. A warp owns 16 rows of one head, while the other side's rows stream
// past. Scores never leave its registers. The queries' gradients and those of the keys and values
// have a pass each, so no sum is shared between warps.
#include <limits>

#include "cc/cuda/gemm/attention_stream.cuh"
#include "cc/cuda/gemm/self_check.cuh"

namespace tfsc::cuda {
namespace {

constexpr int kWidestHead = 128, kBlockRows = kTileWarps * kSide;

// The widest rows, with their gradients, would not fit in registers. So several blocks share the
// gradients' channels.
template <class T>
constexpr int SplitsOf(int width, Pass pass) {
  if (width < kWidestHead || pass == Pass::kForward) return 1;
  return (kIsTf32<T> ? 2 : 1) * (pass == Pass::kKeyGradient ? 2 : 1);
}

// What one warp is and has. Side 0 is for queries and keys, and side 1 for values and outputs.
template <class T, int kWidth, Pass kPass>
class Worker {
  using Stream = AttentionStream<T, kWidth, kPass>;
  static constexpr bool kOwnsKeys = kPass == Pass::kKeyGradient;
  static constexpr int kSplits = SplitsOf<T>(kWidth, kPass), kUnits = kWidth / kSide / kSplits;
  static constexpr int kDeep = kWidth / kProductDepth<T>, kGroups = Stream::kRows / kSide;
  static constexpr int kUnitBytes = Stream::kRows * kSide * sizeof(T);  // in a stage
  static constexpr int kHalves = kSide / kProductDepth<T>;

 public:
  __device__ __forceinline__ explicit Worker(const AttentionJob& job)
      : job_(job),
        head_(blockIdx.x / kSplits % uint32_t(job.heads)),
        tile_(job, kBlockRows, kOwnsKeys, blockIdx.x / kSplits / uint32_t(job.heads)),
        begin_(tile_.other_begin),
        end_(EndFor(std::min<int64_t>(tile_.first + kBlockRows, tile_.end) - 1)),
        first_row_(Pinned(uint32_t(tile_.first) + Warp() * kSide + Quad())),
        stream_(job, head_, begin_, end_),
        scale_(job.scale * kLog2OfE) {}

  __device__ __forceinline__ void Run() {
    if (tile_.first >= tile_.end) return;
    const bool has_rows = Pinned(tile_.first + Warp() * kSide < tile_.end);
    ReadOwnRows();
    uint32_t place = begin_;
    Stream::Stages::Run(
        CeilDiv(end_ - begin_, Stream::kRows),
        [&](uint32_t stage) {
          stream_.Load(stage);
          return has_rows;
        },
        [&](uint32_t stage) {
          if constexpr (kPass == Pass::kForward) {
            StepForward(stage, place);
          } else {
            StepBackward(stage, place);
          }
          place += Stream::kRows;
        });
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      if (first_row_ + 8 * lower < uint32_t(tile_.end)) WriteRow(lower, first_row_ + 8 * lower);
    }
  }

 private:
  // Where the streamed rows end that meet the own row at this place.
  __device__ int EndFor(int place) const {
    return kOwnsKeys ? tile_.ReadersEnd(place) : tile_.other_end;
  }
  static __device__ int FirstUnit() { return blockIdx.x % kSplits * kUnits; }

  __device__ __forceinline__ void ReadOwnRows() {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      // A lane without a row repeats the segment's last one.
      const int place = std::min<uint32_t>(first_row_ + 8 * lower, tile_.end - 1);
#pragma unroll
      for (int side = 0; side < (kPass == Pass::kForward ? 1 : 2); ++side) {
        const char* const head =
            job_.Head(kOwnsKeys ? 1 + side : 3 * side, job_.RowAt(place), head_);
#pragma unroll
        for (int piece = 0; piece < 2 * kDeep; ++piece) {
          const auto* const words = reinterpret_cast<const uint32_t*>(head + piece * kPieceBytes);
          own_[side][piece / 2][piece % 2 * 2 + lower] =
              piece < job_.queries.pieces ? words[Seat()] : 0;
        }
      }
      ends_[lower] = Pinned(EndFor(place) - Sums::Column(0));
      logs_[lower] = std::numeric_limits<float>::lowest();
      if constexpr (kPass == Pass::kQueryGradient) {
        logs_[lower] = job_.log_sums[job_.LogSumAt(place, head_)];
        dots_[lower] = DotAt(place);
      }
    }
#pragma unroll
    for (int i = 0; i < (kPass == Pass::kForward ? 1 : 2) * kDeep; ++i) {
      own_[i / kDeep][i % kDeep] = Rounded<T>(own_[i / kDeep][i % kDeep]);
    }
  }

  __device__ __forceinline__ float DotAt(int place) const {
    const int64_t start = job_.OutputAt(place, head_);
    float dot = 0;
    for (int channel = Seat(); channel < job_.width; channel += 4) {
      dot += float(static_cast<const T*>(job_.output)[start + channel]) *
             float(static_cast<const T*>(job_.upstream)[start + channel]);
    }
    for (int distance = 1; distance < 4; distance *= 2) {
      dot += __shfl_xor_sync(kAllLanes, dot, distance);
    }
    return dot;
  }

  // The own rows' dot products with a group of 16 streamed ones.
  __device__ __forceinline__ Sums Dots(uint32_t stage, int side, int group) const {
    Sums dots{};
#pragma unroll
    for (int deep = 0; deep < kDeep; ++deep) {
      AddProduct<T>(dots, own_[side][deep], stream_.ForDots(stage, side, group * kSide, deep));
    }
    return dots;
  }

  // In base two.
  __device__ __forceinline__ Sums Scores(uint32_t stage, int group) const {
    Sums scores = Dots(stage, 0, group);
#pragma unroll
    for (int i = 0; i < 8; ++i) scores.At(i / 4, i % 4) *= scale_;
    return scores;
  }

  // Takes out the scores of rows that do not meet. Only a segment's last steps have any.
  template <int kCount>
  __device__ __forceinline__ void Mask(Sums (&scores)[kCount], uint32_t place) const {
    if (place + kCount * kSide <= uint32_t(tile_.other_end)) return;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int left = ends_[lower] - place;
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i) {
        if (i / 2 * 8 + i % 2 >= left) scores[i / 4].At(lower, i % 4) = -INFINITY;
      }
    }
  }

  // Adds a group of streamed rows to one side's sums.
  __device__ __forceinline__ void AddRows(uint32_t stage, int side, int group,
                                          const Sums& weights) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const Fragment left = Across<T>::Meeting(weights, half);
      const int row = group * kSide + half * kProductDepth<T>;
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        AddProduct<T>(sums_[side][unit], left,
                      stream_.ForSums(stage + FirstUnit() * kUnitBytes, side, row, unit));
      }
      // A product with ones sums the weights, as they were rounded.
      constexpr uint32_t kOnes = kIsTf32<T>                  ? 0x3F800000
                                 : std::is_same_v<T, __half> ? 0x3C003C00
                                                             : 0x3F803F80;
      if constexpr (kPass == Pass::kForward) Mma<T>(totals_, left, kOnes, kOnes);
    }
  }

  __device__ __forceinline__ void StepForward(uint32_t stage, uint32_t place) {
    Sums scores[kGroups];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) scores[group] = Scores(stage, group);
    Mask(scores, place);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float largest = logs_[lower];
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i)
        largest = fmaxf(largest, scores[i / 4].At(lower, i % 4));
#pragma unroll
      for (int distance = 1; distance < 4; distance *= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
      }
      const float keep = QuickPowerOfTwo(logs_[lower] - largest);
      logs_[lower] = largest;
      totals_[2 * lower] *= keep;
#pragma unroll
      for (int i = 0; i < 4 * kUnits; ++i) sums_[1][i / 4].At(lower, i % 4) *= keep;
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[group].At(i / 4, i % 4);
        score = QuickPowerOfTwo(score - logs_[i / 4]);
      }
      AddRows(stage, 1, group, scores[group]);
    }
  }

  __device__ __forceinline__ void StepBackward(uint32_t stage, uint32_t place) {
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) {
      Sums weights[1] = {Scores(stage, group)}, slopes = Dots(stage, 1, group);
      Mask(weights, place + group * kSide);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Pack<float, 2> logs = logs_, dots = dots_;
        if constexpr (kOwnsKeys) {
          const auto numbers = Stream::Numbers(stage, group * kSide + Sums::Column(2 * half));
          logs = {{numbers[0], numbers[1]}};
          dots = {{numbers[2], numbers[3]}};
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int query = kOwnsKeys ? i % 2 : i / 2;
          float &weight = weights[0].halves[half][i], &slope = slopes.halves[half][i];
          weight = QuickPowerOfTwo(weight - logs[query]);
          slope = weight * (slope - dots[query]);
        }
      }
      AddRows(stage, 0, group, slopes);
      if constexpr (kOwnsKeys) AddRows(stage, 1, group, weights[0]);
    }
  }

  __device__ __forceinline__ void WriteRow(int lower, int place) const {
    if constexpr (kPass == Pass::kForward) {
      const float total = totals_[2 * lower];
      WriteSums(1, lower, 1 / total, job_.OutputAt(place, head_));
      if (Seat() == 0) job_.log_sums[job_.LogSumAt(place, head_)] = logs_[lower] + log2f(total);
    } else if constexpr (kPass == Pass::kQueryGradient) {
      WriteSums(0, lower, job_.scale, job_.PartAt(0, place, head_));
      if (Seat() == 0 && FirstUnit() == 0) job_.dots[job_.LogSumAt(place, head_)] = dots_[lower];
    } else {
      WriteSums(0, lower, job_.scale, job_.PartAt(1, place, head_));
      WriteSums(1, lower, 1, job_.PartAt(2, place, head_));
    }
  }

  __device__ __forceinline__ void WriteSums(int side, int lower, float factor,
                                            int64_t start) const {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      Across<T>::ForRuns(sums_[side][unit], lower, [&](int in_unit, auto run) {
        const int channel = (FirstUnit() + unit) * kSide + in_unit;
#pragma unroll
        for (float& value : run.values) value *= factor;
        StoreRun(run, static_cast<T*>(job_.result) + start + channel, int(job_.width) - channel,
                 job_.aligned_result);
      });
    }
  }

  const AttentionJob& job_;
  const int head_;
  const SegmentTile tile_;
  const int begin_, end_;     // of the streamed rows
  const uint32_t first_row_;  // the place of the lane's upper row
  Stream stream_;
  const float scale_;
  Fragment own_[2][kDeep];
  Sums sums_[2][kUnits] = {};
  Pack<float, 4> totals_{};
  // Of the upper and the lower row. Going forward, `logs_` has the largest scores so far.
  Pack<float, 2> logs_{}, dots_{};
  uint32_t ends_[2];  // of the streamed rows that they meet, less the lane's first column
};

template <class T, int kWidth, Pass kPass>
__global__ void __launch_bounds__(kTileThreads, 2)
    AttendTiles(TFSC_GRID_CONSTANT AttentionJob job) {
  if (!HasTensorCores<T>()) return __trap();
  Worker<T, kWidth, kPass>(job).Run();
}

template <class T, int kWidth, Pass kPass>
void Run(CudaBackend& backend, const AttentionJob& job) {
  CheckAtFirstUse(backend, Family::kAttention, job.type, kWidth);
  constexpr const char* kNames[] = {"AttendTiles", "QueryGradientTiles", "KeyGradientTiles"};
  Launch(backend, kNames[int(kPass)], AttendTiles<T, kWidth, kPass>,
         {SegmentTile::Count(job, kBlockRows, kPass == Pass::kKeyGradient) * job.heads *
              SplitsOf<T>(kWidth, kPass),
          kTileThreads, AttentionStream<T, kWidth, kPass>::Stages::Bytes(backend)},
         job);
}

template <Pass kPass>
void RunAtWidth(CudaBackend& backend, AttentionJob job, void* result) {
  job.result = result;
  job.aligned_result = CanPack(job.width, {result});
  WithTileType(job.type, [&](auto zero) {
    using T = decltype(zero);
    (job.width <= 16   ? Run<T, 16, kPass>
     : job.width <= 32 ? Run<T, 32, kPass>
     : job.width <= 64 ? Run<T, 64, kPass>
                       : Run<T, kWidestHead, kPass>)(backend, job);
  });
}

// `copies` keeps what had to be aligned.
AttentionJob JobFor(CudaBackend& backend, const Attention& given, const void* log_sums,
                    Array<char>* copies) {
  AttentionJob job{};
  static_cast<Attention&>(job) = given;
  const int parts = job.key_spans ? 1 : 3;
  job.queries =
      Align(backend, job.type, job.qkv, job.rows, parts * job.heads, job.width, copies[0]);
  if (job.key_spans) {
    job.keys_and_values = Align(backend, job.type, job.context, job.context_rows, 2 * job.heads,
                                job.width, copies[1]);
  } else {
    job.keys_and_values = job.queries;
    if (job.rows > 0) job.keys_and_values.data += job.heads * job.queries.pieces * kPieceBytes;
  }
  job.log_sums = static_cast<float*>(const_cast<void*>(log_sums));
  return job;
}

}  // namespace

bool SuitsTensorCores(const CudaBackend& backend, const Attention& job) {
  // A row's bytes must fit an int.
  return backend.UsesTensorCores(job.type) && job.width <= kWidestHead && job.heads < 1 << 20;
}

void AttendByTiles(CudaBackend& backend, const Attention& given, void* output, void* log_sums) {
  Array<char> copies[2];
  RunAtWidth<Pass::kForward>(backend, JobFor(backend, given, log_sums, copies), output);
}

void AttendBackwardByTiles(CudaBackend& backend, const Attention& given,
                           const AttentionGradient& gradient) {
  Array<char> copies[3];
  const Array<float> dots(backend, given.rows * given.heads);
  AttentionJob job = JobFor(backend, given, gradient.log_sums, copies);
  job.output = gradient.output;
  job.upstream = gradient.output_gradient;
  job.aligned_upstream =
      Align(backend, job.type, job.upstream, job.rows, job.heads, job.width, copies[2]);
  job.dots = dots.data();
  RunAtWidth<Pass::kQueryGradient>(backend, job, gradient.qkv);
  RunAtWidth<Pass::kKeyGradient>(backend, job, gradient.OfKeys());
}

}  // namespace tfsc::cuda
