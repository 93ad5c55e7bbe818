// All of our inline PTX, and every access that the tuned kernels' main loops make to shared memory.
// The emulator has a header of its own in place of this one. `at` and `to` count the bytes of the
// block's shared memory.
#pragma once

#include "cc/cuda/launch.cuh"
#include "cc/cuda/numbers.cuh"

// Callers ask Target() first, but an older target's assembler must not even see the instruction.
#if __CUDA_ARCH__ >= 750
#define TFSC_PTX_75(...) asm volatile(__VA_ARGS__)
#else
#define TFSC_PTX_75(...) __trap()
#endif
#if __CUDA_ARCH__ >= 800
#define TFSC_PTX_80(...) asm volatile(__VA_ARGS__)
#else
#define TFSC_PTX_80(...) __trap()
#endif

namespace tfsc::cuda {

// The compute capability that this code was compiled for, such as 86.
__device__ __forceinline__ int Target() {
#ifdef __CUDA_ARCH__
  return __CUDA_ARCH__ / 10;
#else
  return 0;
#endif
}

__device__ __forceinline__ uint32_t SharedAddress(uint32_t at) {
  return uint32_t(__cvta_generic_to_shared(shared_memory)) + at;
}

template <class Value>
__device__ __forceinline__ Value LoadShared(uint32_t at) {
  return *reinterpret_cast<const Value*>(shared_memory + at);
}

template <class Value>
__device__ __forceinline__ void StoreShared(uint32_t to, const Value& value) {
  *reinterpret_cast<Value*>(shared_memory + to) = value;
}

// Starts to copy 16 bytes or, without reading any, to write zeros.
__device__ __forceinline__ void CopyAsync(uint32_t to, const void* from, bool exists) {
  TFSC_PTX_80(
      "{.reg .pred zeros; setp.eq.u32 zeros, %2, 0;"
      " cp.async.cg.shared.global [%0], [%1], 16, zeros;}" ::"r"(SharedAddress(to)),
      "l"(from), "r"(uint32_t{exists}));
}

__device__ __forceinline__ void CommitCopies() { TFSC_PTX_80("cp.async.commit_group;"); }

// Waits for all but the thread's last kPending commits.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  TFSC_PTX_80("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#define TFSC_LOAD_MATRICES(name, way)                                                    \
  __device__ __forceinline__ Pack<uint32_t, 4> name(uint32_t at) {                       \
    Pack<uint32_t, 4> r{};                                                               \
    TFSC_PTX_75("ldmatrix.sync.aligned.m8n8.x4" way                                      \
                ".shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]),                         \
                "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(SharedAddress(at)) : "memory"); \
    return r;                                                                            \
  }
// Four matrices of 8 by 8 values of 16 bits. Each lane points to one row.
TFSC_LOAD_MATRICES(LoadMatrices, "")
TFSC_LOAD_MATRICES(LoadMatricesTransposed, ".trans")

#define TFSC_MMA(name, shape, type)                                                            \
  __device__ __forceinline__ void name(Pack<float, 4>& sums, const Pack<uint32_t, 4>& a,       \
                                       uint32_t b0, uint32_t b1) {                             \
    TFSC_PTX_80("mma.sync.aligned." shape ".row.col.f32." type "." type                        \
                ".f32"                                                                         \
                " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : "+f"(sums[0]),      \
                "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), \
                "r"(a[3]), "r"(b0), "r"(b1));                                                  \
  }
// Each adds a product to 16 by 8 sums. The depth is 32 bytes, or 16 for the last.
TFSC_MMA(MmaFloat16, "m16n8k16", "f16")
TFSC_MMA(MmaBfloat16, "m16n8k16", "bf16")
TFSC_MMA(MmaTf32, "m16n8k8", "tf32")

__device__ __forceinline__ void MmaShallowFloat16(Pack<float, 4>& sums, uint32_t a0, uint32_t a1,
                                                  uint32_t b) {
  TFSC_PTX_75(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" : "+f"(sums[0]),
      "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a0), "r"(a1), "r"(b));
}

// Hides how a value was made. The compiler would otherwise work it out again in each step of a
// loop.
__device__ __forceinline__ uint32_t Pinned(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
__device__ __forceinline__ const T* Pinned(const T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

// One instruction, where exp2f takes four to keep subnormal results.
__device__ __forceinline__ float QuickPowerOfTwo(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

}  // namespace tfsc::cuda

#undef TFSC_MMA
#undef TFSC_LOAD_MATRICES
#undef TFSC_PTX_80
#undef TFSC_PTX_75
