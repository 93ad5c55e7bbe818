// Neighbour search, with a thread for each query. A warp's queries lie side by side.
#include "cc/core/find_neighbors.h"
#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {

template <class T>
void CountWithin(CudaBackend& backend, const Search&, const SearchView<T>& view) {
  ForEach(backend, view.query_count, [=] __device__(int64_t i) { SearchWithin<false>(view, i); });
}

template <class T>
void ListWithin(CudaBackend& backend, const Search&, const SearchView<T>& view) {
  ForEach(backend, view.query_count, [=] __device__(int64_t i) { SearchWithin<true>(view, i); });
}

template <class T>
void ListNearest(CudaBackend& backend, const Search&, const SearchView<T>& view) {
  ForEach(backend, view.query_count, [=] __device__(int64_t i) { SearchNearest(view, i); });
}

Neighbors CudaBackend::FindNeighbors(const Search& job) { return FindNeighborsOn(*this, job); }

}  // namespace tfsc::cuda
