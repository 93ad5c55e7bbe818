// For algorithms that are written once, as templates over the back end.
//
// Each back end's `algorithms` header gives them ForEach, ForEachCell, FindFirst, ExclusiveSum and
// SortPairs. FindFirst may test an index twice.
#pragma once

#include "cc/core/array.h"

// Marks the lambdas that those run.
#ifdef __CUDACC__
#define TFSC_ON_DEVICE __device__
#else
#define TFSC_ON_DEVICE
#endif

namespace tfsc {

using SharedWord = unsigned long long;  // that many threads change

TFSC_ANYWHERE inline SharedWord Peek(const SharedWord* word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile SharedWord*>(word);
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

TFSC_ANYWHERE inline void AddTo(SharedWord* word, SharedWord value) {
#ifdef __CUDA_ARCH__
  atomicAdd(word, value);
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

// Looking first spares nearly all of the writes.
TFSC_ANYWHERE inline void LowerTo(SharedWord* word, SharedWord value) {
#ifdef __CUDA_ARCH__
  if (value < Peek(word)) atomicMin(word, value);
#else
  for (SharedWord seen = Peek(word); value < seen;) {
    if (__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      return;
    }
  }
#endif
}

// The first i below `count` for which before(i) is false, given that all later ones are too.
template <class Before>
TFSC_ANYWHERE int64_t PartitionPoint(int64_t count, const Before& before) {
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = (low + high) >> 1;
    if (before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// How many of `count` ascending values are below `bound`.
template <class T>
TFSC_ANYWHERE int64_t CountBelow(const T* values, int64_t count, T bound) {
  return PartitionPoint(count, [=](int64_t i) { return values[i] < bound; });
}

// Which of `ranges` ranges holds `place`.
TFSC_ANYWHERE inline int64_t RangeOf(const int64_t* splits, int64_t ranges, int64_t place) {
  return CountBelow(splits + 1, ranges, place + 1);
}

template <class Key>
struct Sorted {
  Array<Key> keys;
  Array<int32_t> values;
};

}  // namespace tfsc
