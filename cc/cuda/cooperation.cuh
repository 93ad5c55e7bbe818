// How the blocks of one launch work together, where a second launch would cost the host more.
#pragma once

#include <cstring>
#include <type_traits>

#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {

// Each stream has one set. They are zero between launches, as each kernel puts back what it
// counted.
struct Counters {
  static constexpr int kArrivals = 1024;

  unsigned claimed, finished, passed;
  unsigned arrivals[kArrivals];
};

// Whether the other blocks that share this counter have all been here. If so, what they wrote
// before can be read with LoadFresh.
__device__ __forceinline__ bool IsLastToArrive(unsigned* counter, unsigned blocks) {
  __threadfence();
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

// Reads past the L1 cache, which does not follow other multiprocessors' writes.
template <class Value>
__device__ __forceinline__ Value LoadFresh(const Value* from) {
  using Word = std::conditional_t<alignof(Value) >= sizeof(float4), float4, float>;
  Word words[sizeof(Value) / sizeof(Word)];
#pragma unroll
  for (size_t i = 0; i < sizeof(Value) / sizeof(Word); ++i) {
    words[i] = __ldcg(reinterpret_cast<const Word*>(from) + i);
  }
  Value value;
  memcpy(&value, words, sizeof(Value));
  return value;
}

// Every block calls this, and returns when work(chunk) has run for each chunk, in some block. A
// block waits only for chunks that a running one has claimed, so blocks may start in any order.
template <class Work>
__device__ __forceinline__ void ShareWork(Counters* counters, unsigned chunks, const Work& work) {
  const volatile unsigned& finished = counters->finished;
  unsigned& chunk = *reinterpret_cast<unsigned*>(shared_memory);
  while (true) {
    if (threadIdx.x == 0) {
      chunk = finished == chunks ? chunks : atomicAdd(&counters->claimed, 1u);
      if (chunk >= chunks) {
        while (finished < chunks) continue;
        __threadfence();
      }
    }
    __syncthreads();
    if (chunk >= chunks) break;
    work(chunk);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(&counters->finished, 1u);
    }
  }
  if (threadIdx.x == 0 && atomicInc(&counters->passed, gridDim.x - 1) == gridDim.x - 1) {
    counters->claimed = counters->finished = 0;
  }
}

}  // namespace tfsc::cuda
