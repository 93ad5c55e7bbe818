// The CPU's steps for the algorithms in cc/core that are written once for all back ends.
#pragma once

#include <numeric>

#include "cc/core/anywhere.h"
#include "cc/cpu/radix_sort.h"

namespace tfsc::cpu {

// Calls loop(body, begin, end), with a copy of the body that no store can alias.
template <class Body, class Loop>
void ForPieces(CpuBackend& backend, int64_t count, const Body& body, const Loop& loop) {
  const int64_t piece = std::clamp<int64_t>(count / 16, 1024, kLightRows);
  backend.ForRanges(count, piece,
                    [&](int64_t begin, int64_t end, int) { loop(Body(body), begin, end); });
}

template <class Body>
void ForEach(CpuBackend& backend, int64_t count, const Body& shared_body) {
  ForPieces(backend, count, shared_body, [](const Body body, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// Runs body(row, column) for every `step`th column of a matrix.
template <class Body>
void ForEachCell(CpuBackend& backend, int64_t rows, int64_t columns, int step, const Body& body) {
  if (columns == step) return ForEach(backend, rows, [=](int64_t row) { body(row, 0); });
  ForEach(backend, rows, [=](int64_t row) {
    for (int64_t column = 0; column < columns; column += step) body(row, column);
  });
}

// The first i below `count` for which is_fault(i), or -1.
template <class Predicate>
int64_t FindFirst(CpuBackend& backend, int64_t count, const Predicate& shared_test) {
  SharedWord first = -1;
  ForPieces(backend, count, shared_test, [&](const Predicate is_fault, int64_t begin, int64_t end) {
    int any = 0;  // the search for the culprit is kept out of this loop, so that it vectorises
    for (int64_t i = begin; i < end; ++i) any |= is_fault(i);
    if (!any) return;
    while (!is_fault(begin)) ++begin;
    LowerTo(&first, begin);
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
