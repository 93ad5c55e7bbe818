// The only file that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cc/cuda/algorithms.cuh"

namespace tfsc::cuda {
namespace {

// CUB is called twice: without a workspace it only says how much it needs.
template <class Call>
void WithWorkspace(CudaBackend& backend, const char* name, const Call& call) {
  size_t bytes = 0;
  Check(call(nullptr, bytes));
  const Array<char> workspace(backend, bytes + 1);
  Observed(backend, name, [&] { return call(workspace.data(), bytes); });
}

}  // namespace

template <class Key>
Sorted<Key> SortPairs(CudaBackend& backend, const Array<Key>& keys, const Array<int32_t>& values,
                      int bits) {
  if (keys.size() < 2 || bits == 0) return {keys, values};
  const Sorted<Key> sorted{{backend, keys.size()}, {backend, keys.size()}};
  WithWorkspace(backend, "CUB sort", [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(
        workspace, bytes, keys.data(), sorted.keys.data(), values.data(), sorted.values.data(),
        static_cast<int>(keys.size()), 0, bits, StreamOf(backend));
  });
  return sorted;
}

template Sorted<uint32_t> SortPairs(CudaBackend&, const Array<uint32_t>&, const Array<int32_t>&,
                                    int);
template Sorted<uint64_t> SortPairs(CudaBackend&, const Array<uint64_t>&, const Array<int32_t>&,
                                    int);

Buckets SortIntoBuckets(CudaBackend& backend, const Array<int32_t>& keys, int64_t limit) {
  const int64_t count = keys.size();
  int bits = 0;
  while (int64_t{1} << bits < limit) ++bits;
  const auto sorted =
      SortPairs(backend, Array<uint32_t>(keys.block(), count), Iota(backend, count), bits);
  const Array<int64_t> splits(backend, limit + 1);
  ForEach(backend, limit + 1,
          [=, splits = splits.data(), ascending = sorted.keys.data()] __device__(int64_t key) {
            splits[key] = PartitionPoint(count, [&](int64_t i) { return ascending[i] < key; });
          });
  return {splits, sorted.values};
}

void ExclusiveSum(CudaBackend& backend, const Array<int64_t>& values, const Array<int64_t>& sums) {
  WithWorkspace(backend, "CUB scan", [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, values.data(), sums.data(),
                                         values.size(), StreamOf(backend));
  });
}

Array<int32_t> Iota(CudaBackend& backend, int64_t count) {
  const Array<int32_t> numbers(backend, count);
  ForEach(backend, count, [to = numbers.data()] __device__(int64_t i) { to[i] = i; });
  return numbers;
}

}  // namespace tfsc::cuda
