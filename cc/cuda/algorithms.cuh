// Sorting, scanning, searching and selecting.
#pragma once

#include "cc/core/anywhere.h"
#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {

// Stable, by the low `bits` of the keys, which are uint32_t or uint64_t.
template <class Key>
Sorted<Key> SortPairs(CudaBackend& backend, const Array<Key>& keys, const Array<int32_t>& values,
                      int bits);

// Groups the places of `keys`, which are below `limit`, by key.
struct Buckets {
  Array<int64_t> splits;  // [limit + 1]
  Array<int32_t> places;  // ascending within each bucket
};
Buckets SortIntoBuckets(CudaBackend& backend, const Array<int32_t>& keys, int64_t limit);

// May be in place. The last value only makes room for the total, but must have been written.
void ExclusiveSum(CudaBackend& backend, const Array<int64_t>& values, const Array<int64_t>& sums);

Array<int32_t> Iota(CudaBackend& backend, int64_t count);

// Waits for the stream.
template <class T>
T Last(const CudaBackend& backend, const Array<T>& values) {
  return backend.Download(values.data() + values.size() - 1, 1)[0];
}

// The first i below `count` for which is_fault(i), or -1. Calls it for all, and waits.
template <class Predicate>
int64_t FindFirst(CudaBackend& backend, int64_t count, const Predicate& is_fault) {
  if (count == 0) return -1;
  const Array<unsigned long long> first(backend, 1);
  backend.Fill(first.data(), 0xFF, sizeof(unsigned long long));
  ForEach(backend, count, [=, first = first.data()] __device__(int64_t i) {
    if (is_fault(i)) atomicMin(first, static_cast<unsigned long long>(i));
  });
  return Last(backend, first);
}

// A subset of [0, count), as a bit for each number and a running total for every 32.
struct Selection {
  struct View {
    __device__ bool Has(int64_t i) const { return bits[i / kWarp] >> i % kWarp & 1; }
    // How many are selected below i, which may be `count`.
    __device__ int64_t Before(int64_t i) const {
      return totals[i / kWarp] + __popc(bits[i / kWarp] & ((1u << i % kWarp) - 1));
    }

    const uint32_t* bits;
    const int64_t* totals;
  };

  View view() const { return {bits.data(), totals.data()}; }
  int64_t Size(const CudaBackend& backend) const { return Last(backend, totals); }

  Array<uint32_t> bits;
  Array<int64_t> totals;
};

template <class Predicate>
Selection Select(CudaBackend& backend, int64_t count, const Predicate& keep) {
  const int64_t words = CeilDiv(count, kWarp) + 1;  // the last is empty
  const Selection selection{{backend, words}, {backend, words}};
  uint32_t* const bits = selection.bits.data();
  int64_t* const totals = selection.totals.data();
  ForEach(backend, words * kWarp, [=] __device__(int64_t i) {
    const uint32_t word = __ballot_sync(kAllLanes, i < count && keep(i));
    if (i % kWarp != 0) return;
    bits[i / kWarp] = word;
    totals[i / kWarp] = __popc(word);
  });
  ExclusiveSum(backend, selection.totals, selection.totals);
  return selection;
}

}  // namespace tfsc::cuda
