// Stands in for cc/cuda/ptx.cuh. Each lane reads and writes memory here, where the sanitizers see
// it.
#pragma once

#include "cc/cuda/launch.cuh"
#include "cc/cuda/numbers.cuh"
#include "warp_instructions.h"

namespace tfsc::cuda {

inline int Target() { return emulator::emulator_controls.ptx_version; }

inline void RequireTarget(int least) {
  emulator::Demand(Target() >= least, "This GPU does not have that instruction.");
}

inline unsigned char* Touch(uint32_t at, uint32_t bytes) {
  if (at % bytes != 0) emulator::Demand(false, "An access to shared memory is not aligned.");
  if (emulator::emulator_controls.counts_bank_conflicts) emulator::NoteSharedAccess(at, bytes);
  return shared_memory + at;
}

template <class Value>
Value LoadShared(uint32_t at) {
  return *reinterpret_cast<const Value*>(Touch(at, sizeof(Value)));
}

template <class Value>
void StoreShared(uint32_t to, const Value& value) {
  *reinterpret_cast<Value*>(Touch(to, sizeof(Value))) = value;
}

// At its worst: the destination is spoilt at once, and filled at the last moment that CUDA allows.
inline void CopyAsync(uint32_t to, const void* from, bool exists) {
  static constexpr float4 kZeros{};
  RequireTarget(80);
  emulator::AsyncCopies& own = emulator::OwnCopies();
  own.waiting.push_back(
      {std::memset(Touch(to, 16), 0xFF, 16), exists ? from : &kZeros, own.committed});
  emulator::Demand(uintptr_t(own.waiting.back().from) % 16 == 0, "A copy is not aligned.");
}

inline void CommitCopies() {
  RequireTarget(80);
  ++emulator::OwnCopies().committed;
}

template <int kPending>
void AwaitCopies() {
  RequireTarget(80);
  auto& [waiting, committed] = emulator::OwnCopies();
  for (; !waiting.empty() && waiting.front().group < committed - kPending; waiting.pop_front()) {
    *static_cast<float4*>(waiting.front().to) = *static_cast<const float4*>(waiting.front().from);
  }
}

inline Pack<uint32_t, 4> LoadMatrices(uint32_t at, bool transposed = false) {
  RequireTarget(75);
  auto words = LoadShared<Pack<uint32_t, 4>>(at);
  emulator::ExchangeMatrices(words.values, transposed);
  return words;
}

inline Pack<uint32_t, 4> LoadMatricesTransposed(uint32_t at) { return LoadMatrices(at, true); }

template <emulator::Product kProduct>
void MmaOf(Pack<float, 4>& sums, const Pack<uint32_t, 4>& a, uint32_t b0, uint32_t b1) {
  RequireTarget(80);
  emulator::Multiply(kProduct, {sums.values, {a[0], a[1], a[2], a[3]}, {b0, b1}});
}
constexpr auto MmaFloat16 = MmaOf<emulator::Product::kFloat16>;
constexpr auto MmaBfloat16 = MmaOf<emulator::Product::kBfloat16>;
constexpr auto MmaTf32 = MmaOf<emulator::Product::kTf32>;

inline void MmaShallowFloat16(Pack<float, 4>& sums, uint32_t a0, uint32_t a1, uint32_t b) {
  RequireTarget(75);
  emulator::Multiply(emulator::Product::kShallowFloat16, {sums.values, {a0, a1}, {b}});
}

inline uint32_t Pinned(uint32_t value) { return value; }

template <class T>
const T* Pinned(const T* pointer) {
  return pointer;
}

inline float QuickPowerOfTwo(float value) { return value < -126 ? 0 : std::exp2(value); }

}  // namespace tfsc::cuda
