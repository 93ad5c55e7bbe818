// The CPU's steps for the algorithms in cc/core that are written once for all back ends.
#pragma once

#include <numeric>

#include "cc/core/anywhere.h"
#include "cc/cpu/radix_sort.h"

namespace tfsc::cpu {

template <class Body>
void ForEach(CpuBackend& backend, int64_t count, const Body& shared_body) {
  const int64_t piece = std::clamp<int64_t>(count / 16, 1024, kLightRows);
  backend.ForRanges(count, piece, [&](int64_t begin, int64_t end, int) {
    const Body body = shared_body;  // a copy that no store can alias
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// The first i below `count` for which is_fault(i), or -1.
template <class Predicate>
int64_t FindFirst(CpuBackend& backend, int64_t count, const Predicate& is_fault) {
  SharedWord first = -1;
  ForEach(backend, count, [=, &first](int64_t i) {
    if (is_fault(i)) LowerTo(&first, i);
  });
  return first;
}

inline void ExclusiveSum(CpuBackend&, const Array<int64_t>& values, const Array<int64_t>& sums) {
  int64_t total = 0;
  for (int64_t i = 0; i < values.size(); ++i) sums[i] = std::exchange(total, total + values[i]);
}

// Stable, by the low `bits` of the keys. It overwrites its arguments.
inline Sorted<uint64_t> SortPairs(CpuBackend& backend, const Array<uint64_t>& keys,
                                  const Array<int32_t>& values, int bits) {
  Array<KeyedRow<uint64_t>> entries(backend, keys.size());
  ForEach(backend, keys.size(), [&](int64_t i) { entries[i] = {keys[i], values[i]}; });
  RadixSort(backend, bits, entries);
  ForEach(backend, keys.size(), [&](int64_t i) {
    keys[i] = entries[i].key;
    values[i] = entries[i].row;
  });
  return {keys, values};
}

}  // namespace tfsc::cpu
