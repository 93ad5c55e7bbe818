// Where an op's arrays and outputs get their memory.
#pragma once

#include <new>

#include "cc/cpu/block_pool.h"
#include "cc/operations.h"
#include "ops/switches.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tfsc::ops {

class PooledAllocator final : public tf::Allocator {
 public:
  std::string Name() override { return "tfsc_pool"; }
  // So that TensorFlow stages copies to a GPU, as it does for its own allocator.
  tf::AllocatorMemoryType GetMemoryType() const override {
    return tf::AllocatorMemoryType::kHostPageable;
  }
  void DeallocateRaw(void* block) override { pool_.Give(block); }
  void* AllocateRaw(size_t, size_t bytes) override {
    try {
      return pool_.Take(bytes);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

 private:
  cpu::BlockPool pool_;
};

// Null unless the pool would do better. TensorFlow's plain allocator gives large blocks back to the
// system, and oneDNN's never does. The others, such as a GPU's, are left alone.
inline tf::Allocator* PoolInPlaceOf(tf::Allocator* usual, size_t bytes) {
  static auto* const pool = new PooledAllocator;  // never destroyed, as tensors may outlive it
  if (!UsesMemoryPool() || bytes < cpu::BlockPool::kLeastBytes) return nullptr;
  const std::string name = usual->Name();
  return name == "cpu" || name == "mklcpu" ? pool : nullptr;
}

// TensorFlow would compute larger sizes without a check.
inline constexpr int64_t kMostValues = int64_t{1} << 56;

// The deleter of an array's block. While the array lives, this reference keeps TensorFlow from
// writing another op's result over an output that shares the block, or over a slice of one.
struct HeldBytes {
  tf::Tensor tensor;
  void operator()(void*) const {}
};

class TensorFlowAllocator final : public Allocator {
 public:
  explicit TensorFlowAllocator(tf::OpKernelContext* context)
      : usual_(context->device()->GetAllocator({})) {}

  std::shared_ptr<void> Allocate(size_t bytes) override {
    static_assert(kAlignment <= tf::Allocator::kAllocatorAlignment);
    if (bytes > size_t{kMostValues}) throw std::bad_alloc();
    tf::Allocator* const pool = PoolInPlaceOf(usual_, bytes);
    const tf::Tensor tensor(pool ? pool : usual_, tf::DT_UINT8, {static_cast<int64_t>(bytes)});
    if (!tensor.IsInitialized()) throw std::bad_alloc();
    return {tensor.data(), HeldBytes{tensor}};
  }

 private:
  tf::Allocator* usual_;
};

}  // namespace tfsc::ops
