// Attention without tensor cores. A thread owns 16 channels of one row's head and keeps their sums
// in registers, while its block brings the other side's rows through shared memory. No score is
// stored.
#include "cc/cuda/attention.cuh"

#include <limits>

#include "cc/cuda/numbers.cuh"

namespace tfsc::cuda {
namespace {

constexpr int kSlice = 16;
constexpr int kBlockThreads = 64;
constexpr int kStageBytes = 16 << 10;
static_assert(kMaxHeadWidth <= kSlice * kWarp, "A row's threads are in one warp.");

inline __device__ float PowerOfTwo(float value) { return exp2f(value); }
inline __device__ double PowerOfTwo(double value) { return exp2(value); }
inline __device__ float LogTwo(float value) { return log2f(value); }
inline __device__ double LogTwo(double value) { return log2(value); }

struct Layout : Attention {
  int slices;  // of a head; a power of two
  int staged;  // rows in shared memory at a time

  TFSC_ANYWHERE int TileRows() const { return kBlockThreads / slices; }
};

template <class Wide>
using Slice = Pack<Wide, kSlice>;

// What one thread is and has.
template <class T>
struct Worker {
  using Wide = WideOf<T>;

  __device__ explicit Worker(const Layout& job, bool of_keys = false)
      : job(job),
        head(blockIdx.x % job.heads),
        slice(threadIdx.x % job.slices),
        tile(job, job.TileRows(), of_keys, blockIdx.x / job.heads) {
    const int64_t first = tile.first;
    block_is_idle = first >= tile.end;
    writes = first + threadIdx.x / job.slices < tile.end;
    place = writes ? first + threadIdx.x / job.slices : tile.end - 1;
  }

  __device__ Slice<Wide> Read(const void* array, int64_t start, Wide factor = 1) const {
    Slice<Wide> values;
#pragma unroll
    for (int i = 0; i < kSlice; ++i) {
      const int channel = slice * kSlice + i;
      values[i] = channel < job.width ? Wide(static_cast<const T*>(array)[start + channel]) : 0;
      values[i] *= factor;
    }
    return values;
  }

  __device__ void Write(const Slice<Wide>& values, Wide factor, void* array, int64_t start) const {
#pragma unroll
    for (int i = 0; i < kSlice; ++i) {
      const int channel = slice * kSlice + i;
      if (writes && channel < job.width) {
        static_cast<T*>(array)[start + channel] = T(values[i] * factor);
      }
    }
  }

  // Over the whole head. Every thread of the warp must call it.
  __device__ Wide Dot(const Slice<Wide>& a, const Slice<Wide>& b) const {
    Wide sum = 0;
#pragma unroll
    for (int i = 0; i < kSlice; ++i) sum = MultiplyAdd(a[i], b[i], sum);
    for (int distance = job.slices / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return sum;
  }

  // Calls visit(place, a, b) for each place in turn, with this thread's slices of what
  // fetch(place, a, b) gave for it in some other thread.
  template <class Fetch, class Visit>
  __device__ void ForStaged(int64_t begin, int64_t end, const Fetch& fetch,
                            const Visit& visit) const {
    Slice<Wide>* const stage = reinterpret_cast<Slice<Wide>*>(shared_memory);
    for (int64_t first = begin; first < end; first += job.staged) {
      const int count = std::min<int64_t>(job.staged, end - first);
      __syncthreads();
      for (int i = threadIdx.x / job.slices; i < count; i += job.TileRows()) {
        Slice<Wide>* const pair = stage + 2 * (i * job.slices + slice);
        fetch(first + i, pair[0], pair[1]);
      }
      __syncthreads();
      for (int i = 0; i < count; ++i) {
        const Slice<Wide>* const pair = stage + 2 * (i * job.slices + slice);
        const Slice<Wide> a = pair[0], b = pair[1];
        visit(first + i, a, b);
      }
    }
  }

  // Calls visit(key, value) for each of the segment's keys.
  template <class Visit>
  __device__ void ForKeys(const Visit& visit) const {
    ForStaged(
        tile.other_begin, tile.other_end,
        [&](int64_t at, Slice<Wide>& key, Slice<Wide>& value) {
          key = Read(job.ArrayOf(1), job.PartAt(1, at, head));
          value = Read(job.ArrayOf(2), job.PartAt(2, at, head));
        },
        [&](int64_t, const Slice<Wide>& key, const Slice<Wide>& value) { visit(key, value); });
  }

  __device__ Slice<Wide> Query(int64_t at) const {
    return Read(job.qkv, job.PartAt(0, at, head), job.scale * kLog2OfE);
  }

  const Layout& job;
  int head, slice;
  SegmentTile tile;
  int64_t place;
  bool block_is_idle;
  bool writes;  // if not, it repeats the segment's last row, to take part in barriers and shuffles
};

template <class Wide>
__device__ void AddScaled(Slice<Wide>& sums, Wide factor, const Slice<Wide>& values) {
#pragma unroll
  for (int i = 0; i < kSlice; ++i) sums[i] = MultiplyAdd(factor, values[i], sums[i]);
}

template <class T, class Wide = WideOf<T>>
__global__ void __launch_bounds__(kBlockThreads)
    Forward(TFSC_GRID_CONSTANT Layout job, void* output, Wide* log_sums) {
  const Worker<T> me(job);
  if (me.block_is_idle) return;
  const Slice<Wide> query = me.Query(me.place);
  Slice<Wide> sums{};
  Wide largest = std::numeric_limits<Wide>::lowest(), total = 0;
  me.ForKeys([&](const Slice<Wide>& key, const Slice<Wide>& value) {
    const Wide score = me.Dot(query, key);
    if (score > largest) {
      const Wide keep = PowerOfTwo(largest - score);
#pragma unroll
      for (int i = 0; i < kSlice; ++i) sums[i] *= keep;
      total *= keep;
      largest = score;
    }
    const Wide weight = PowerOfTwo(score - largest);
    total += weight;
    AddScaled(sums, weight, value);
  });
  me.Write(sums, 1 / total, output, job.OutputAt(me.place, me.head));
  if (me.writes && me.slice == 0)
    log_sums[job.LogSumAt(me.place, me.head)] = largest + LogTwo(total);
}

// Also leaves each output's dot product with its gradient in `dots`.
template <class T, class Wide = WideOf<T>>
__global__ void __launch_bounds__(kBlockThreads)
    QueryGradient(TFSC_GRID_CONSTANT Layout job, AttentionGradient gradient, Wide* dots) {
  const Worker<T> me(job);
  if (me.block_is_idle) return;
  const int64_t start = job.OutputAt(me.place, me.head), own = job.LogSumAt(me.place, me.head);
  const Slice<Wide> query = me.Query(me.place), upstream = me.Read(gradient.output_gradient, start);
  const Wide dot = me.Dot(upstream, me.Read(gradient.output, start));
  const Wide log_sum = static_cast<const Wide*>(gradient.log_sums)[own];
  Slice<Wide> sums{};
  me.ForKeys([&](const Slice<Wide>& key, const Slice<Wide>& value) {
    const Wide weight = PowerOfTwo(me.Dot(query, key) - log_sum);
    AddScaled(sums, weight * (me.Dot(upstream, value) - dot), key);
  });
  me.Write(sums, job.scale, gradient.qkv, job.PartAt(0, me.place, me.head));
  if (me.writes && me.slice == 0) dots[own] = dot;
}

template <class T, class Wide = WideOf<T>>
__global__ void __launch_bounds__(kBlockThreads)
    KeyGradient(TFSC_GRID_CONSTANT Layout job, AttentionGradient gradient, const Wide* dots) {
  const Worker<T> me(job, /*of_keys=*/true);
  if (me.block_is_idle) return;
  const Slice<Wide> key = me.Read(job.ArrayOf(1), job.PartAt(1, me.place, me.head));
  const Slice<Wide> value = me.Read(job.ArrayOf(2), job.PartAt(2, me.place, me.head));
  Slice<Wide> key_sums{}, value_sums{};
  me.ForStaged(
      me.tile.other_begin, me.tile.ReadersEnd(me.tile.end - 1),
      [&](int64_t at, Slice<Wide>& query, Slice<Wide>& upstream) {
        query = me.Query(at);
        upstream = me.Read(gradient.output_gradient, job.OutputAt(at, me.head));
      },
      [&](int64_t at, const Slice<Wide>& query, const Slice<Wide>& upstream) {
        const Wide score = me.Dot(query, key), slope = me.Dot(upstream, value);
        if (at >= me.tile.ReadersEnd(me.place)) return;  // this key was not borrowed
        const int64_t theirs = job.LogSumAt(at, me.head);
        const Wide weight = PowerOfTwo(score - static_cast<const Wide*>(gradient.log_sums)[theirs]);
        AddScaled(value_sums, weight, upstream);
        AddScaled(key_sums, weight * (slope - dots[theirs]), query);
      });
  // The queries had the scale, and a factor for base two.
  me.Write(key_sums, 1 / kLog2OfE, gradient.OfKeys(), job.PartAt(1, me.place, me.head));
  me.Write(value_sums, 1, gradient.OfKeys(), job.PartAt(2, me.place, me.head));
}

std::pair<Layout, Grid> Arrange(const Attention& job, bool of_keys = false) {
  Layout layout{job, 1, 0};
  while (layout.slices * kSlice < job.width) layout.slices *= 2;
  const size_t row_bytes = 2 * layout.slices * kSlice * SizeOf(WideType(job.type));
  layout.staged = std::min<size_t>(kStageBytes / row_bytes, kBlockThreads);
  return {layout,
          {SegmentTile::Count(job, layout.TileRows(), of_keys) * job.heads, kBlockThreads,
           layout.staged * row_bytes}};
}

}  // namespace

void AttendPlainly(CudaBackend& backend, const Attention& job, void* output, void* log_sums) {
  const auto plan = Arrange(job);
  WithType(job.type, [&](auto zero) {
    using T = decltype(zero);
    Launch(backend, "Attend", Forward<T>, plan.second, plan.first, output,
           static_cast<WideOf<T>*>(log_sums));
  });
}

void AttendBackwardPlainly(CudaBackend& backend, const Attention& job,
                           const AttentionGradient& gradient) {
  const auto plan = Arrange(job);
  WithType(job.type, [&](auto zero) {
    using T = decltype(zero);
    const Array<WideOf<T>> dots(backend, job.rows * job.heads);
    Launch(backend, "QueryGradient", QueryGradient<T>, plan.second, plan.first, gradient,
           dots.data());
    Launch(backend, "KeyGradient", KeyGradient<T>, Arrange(job, /*of_keys=*/true).second,
           plan.first, gradient, dots.data());
  });
}

void CudaBackend::Attend(const Attention& job, void* output, void* log_sums) {
  (SuitsTensorCores(*this, job) ? AttendByTiles : AttendPlainly)(*this, job, output, log_sums);
}

void CudaBackend::AttendBackward(const Attention& job, const AttentionGradient& gradient) {
  (SuitsTensorCores(*this, job) ? AttendBackwardByTiles : AttendBackwardPlainly)(*this, job,
                                                                                 gradient);
}

}  // namespace tfsc::cuda
