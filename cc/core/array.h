// Shared buffers in a device's memory, and untyped views of callers' arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

// Marks a function that GPU kernels call too.
#ifdef __CUDACC__
#define TFSC_ANYWHERE __host__ __device__
#else
#define TFSC_ANYWHERE
#endif

namespace tfsc {

class Allocator {
 public:
  static constexpr size_t kAlignment = 64;
  virtual ~Allocator() = default;
  // The block may outlive this object. Throws std::bad_alloc.
  virtual std::shared_ptr<void> Allocate(size_t bytes) = 0;
};

// Copies share the elements, which start uninitialised. Whoever allocates an array fills it;
// after that it is only read.
template <class T>
class Array {
 public:
  Array() = default;
  Array(Allocator& allocator, int64_t size) : size_(size) {
    size_t bytes;
    if (__builtin_mul_overflow(size, sizeof(T), &bytes)) throw std::bad_alloc();
    if (size > 0) block_ = allocator.Allocate(bytes);
  }
  Array(std::shared_ptr<void> block, int64_t size) : block_(std::move(block)), size_(size) {}

  T* data() const { return static_cast<T*>(block_.get()); }
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const std::shared_ptr<void>& block() const { return block_; }

  // For host memory only.
  T& operator[](int64_t i) const { return data()[i]; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }

 private:
  std::shared_ptr<void> block_;
  int64_t size_ = 0;
};

enum class IntType { kUint8, kInt16, kInt32, kInt64 };

struct IntView {
  const void* data;
  int64_t size;
  IntType type;
};

// Features are stored in any of these. Sums, filters, scales and statistics use the "wide" type:
// float64 for kFloat64 and float32 for the rest.
enum class FloatType { kFloat16, kBfloat16, kFloat32, kFloat64 };

inline constexpr int64_t SizeOf(FloatType type) {
  return type == FloatType::kFloat64 ? 8 : type == FloatType::kFloat32 ? 4 : 2;
}

inline constexpr FloatType WideType(FloatType type) {
  return type == FloatType::kFloat64 ? type : FloatType::kFloat32;
}

TFSC_ANYWHERE inline int BitLength(int64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(value);
#else
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
#endif
}

inline constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

inline constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace tfsc
