// Shares a neighbour search among threads, in packets of queries that lie side by side.
#include "cc/core/find_neighbors.h"
#include "cc/cpu/algorithms.h"
#include "cc/cpu/memory.h"

namespace tfsc::cpu {

constexpr int64_t kQueriesPerTask = 512;

// Calls body(kernels, begin, end) for ranges of the queries' places, each within one batch item.
template <class T, class Body>
static void ForQueries(CpuBackend& backend, const Search& job, const Body& body) {
  const std::vector<int64_t>& splits = job.query_splits;
  backend.ForRanges(splits.back(), kQueriesPerTask, [&](int64_t begin, int64_t end, int) {
    for (int64_t stop; begin < end; begin = stop) {
      stop = std::min(end, *std::upper_bound(splits.begin(), splits.end(), begin));
      body(backend.WideKernels<T>(), begin, stop);
    }
  });
}

template <class T>
static void CountWithin(CpuBackend& backend, const Search& job, const SearchView<T>& view) {
  ForQueries<T>(backend, job, [&](const Kernels<T>& kernels, int64_t begin, int64_t end) {
    kernels.CountWithin(view, begin, end);
  });
}

template <class T>
static void ListWithin(CpuBackend& backend, const Search& job, const SearchView<T>& view) {
  AdviseHugePages(view.index, view.row_splits[view.query_count] * sizeof(int32_t));
  ForQueries<T>(backend, job, [&](const Kernels<T>& kernels, int64_t begin, int64_t end) {
    kernels.ListWithin(view, begin, end);
  });
}

template <class T>
static void ListNearest(CpuBackend& backend, const Search& job, const SearchView<T>& view) {
  AdviseHugePages(view.index, view.row_splits[view.query_count] * sizeof(int32_t));
  AdviseHugePages(view.distances, view.row_splits[view.query_count] * sizeof(T));
  ForQueries<T>(backend, job, [&](const Kernels<T>& kernels, int64_t begin, int64_t end) {
    if (job.nearest <= kMostNearestInLanes) return kernels.ListNearest(view, begin, end);
    for (int64_t place = begin; place < end; ++place) SearchNearest(view, place);
  });
}

Neighbors CpuBackend::FindNeighbors(const Search& job) { return FindNeighborsOn(*this, job); }

}  // namespace tfsc::cpu
