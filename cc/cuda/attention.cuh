// What the attention kernels share.
#pragma once

#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {

// A block owns up to `rows` places of one segment: of its queries or, with `of_keys`, of its keys.
// Segment s starts at tile begin / rows + s, which leaves room for all of its tiles, and leaves
// some tiles without a place.
struct SegmentTile {
  static int64_t Count(const Attention& job, int rows, bool of_keys) {
    return job.RowsOf(of_keys) / rows + job.segments;
  }

  __device__ SegmentTile(const Attention& job, int rows, bool of_keys, int64_t tile) {
    const Span* const own = job.InContext(of_keys) ? job.key_spans : job.spans;
    const auto first_tile = [&](int64_t s) { return own[s].begin / rows + s; };
    const int64_t segment =
        PartitionPoint(job.segments, [&](int64_t s) { return first_tile(s) <= tile; }) - 1;
    first = own[segment].begin + (tile - first_tile(segment)) * rows;
    end = own[segment].end;
    const Span other = of_keys ? job.spans[segment] : job.KeysOf(segment);
    other_begin = of_keys ? other.begin : other.first_key;
    other_end = other.end;
    next = job.spans[job.key_spans ? segment : std::min(segment + 1, job.segments - 1)];
  }

  // Where the queries end that read the key at this place. The next segment's may borrow it.
  __device__ int32_t ReadersEnd(int64_t place) const {
    return place >= next.first_key ? next.end : other_end;
  }

  int64_t first;                   // of the block's own places
  int32_t end;                     // of the segment's
  int32_t other_begin, other_end;  // of the places on the other side, which all of those meet
  Span next;                       // a segment that no other can borrow from is its own next
};

// The kernels on tensor cores.

bool SuitsTensorCores(const CudaBackend& backend, const Attention& job);
void AttendByTiles(CudaBackend& backend, const Attention& job, void* output, void* log_sums);
void AttendBackwardByTiles(CudaBackend& backend, const Attention& job,
                           const AttentionGradient& gradient);

// The kernels that take any type and width.

void AttendPlainly(CudaBackend& backend, const Attention& job, void* output, void* log_sums);
void AttendBackwardPlainly(CudaBackend& backend, const Attention& job,
                           const AttentionGradient& gradient);

}  // namespace tfsc::cuda
