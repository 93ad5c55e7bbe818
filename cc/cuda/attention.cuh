// What the attention kernels share.
#pragma once

#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {

// A block takes up to `rows` places of one segment. Segment s starts at tile begin / rows + s,
// which leaves room for all of its tiles, and leaves some tiles without a place.
struct SegmentTile {
  static int64_t Count(const Attention& job, int rows) { return job.rows / rows + job.segments; }

  __device__ SegmentTile(const Attention& job, int rows, int64_t tile) {
    const auto first_tile = [&](int64_t s) { return job.spans[s].begin / rows + s; };
    const int64_t segment =
        PartitionPoint(job.segments, [&](int64_t s) { return first_tile(s) <= tile; }) - 1;
    span = job.spans[segment];
    next = job.spans[std::min(segment + 1, job.segments - 1)];
    first = span.begin + (tile - first_tile(segment)) * rows;
  }

  // Where the queries end that read the key at this place. The next segment's may borrow it.
  __device__ int32_t ReadersEnd(int64_t place) const {
    return place >= next.first_key ? next.end : span.end;
  }

  Span span, next;  // the last segment is its own next
  int64_t first;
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
