// How a front end passes tensors to an operation, and takes its results.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/array.h"

namespace tfsc {
class Backend;
}

namespace tfsc::operations {

enum class ElementType {
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64
};

const char* NameOf(ElementType type);
int64_t BytesOf(ElementType type);

using Shape = std::vector<int64_t>;

// A dense, row-major tensor that the front end owns. The default one has no values.
struct Input {
  const char* name = "";  // as errors call it
  ElementType type = ElementType::kFloat32;
  Shape shape{0};
  const void* data = nullptr;
  int source = -1;  // for the front end, to know it again in Output's methods

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const;
};

// Where one result goes. An operation calls exactly one of these methods. A front end must provide
// only the first; the others let it save a copy or an allocation.
class Output {
 public:
  // Throws std::bad_alloc.
  virtual void* Allocate(ElementType type, const Shape& shape) const = 0;
  // With the input's type and shape. It may be the input's own memory.
  virtual void* AllocateOver(const Input& input) const { return Allocate(input.type, input.shape); }
  // The result equals an input.
  virtual void Repeat(Backend& backend, const Input& input) const;
  // The result is in a block from the back end's allocator, which nobody may write to.
  virtual void Share(Backend& backend, ElementType type, const Shape& shape,
                     const std::shared_ptr<void>& block) const;

 protected:
  ~Output() = default;
};

// Throws std::bad_alloc for a size that no memory has.
int64_t BytesOf(ElementType type, const Shape& shape);

// A result in a back end's own memory, for callers that have no tensors of their own.
class OwnedOutput final : public Output {
 public:
  explicit OwnedOutput(Allocator& allocator) : allocator_(allocator) {}

  void* Allocate(ElementType type, const Shape& shape) const override;
  void Share(Backend&, ElementType type, const Shape& shape,
             const std::shared_ptr<void>& block) const override;
  const Input& tensor() const { return tensor_; }

 private:
  Allocator& allocator_;
  mutable std::shared_ptr<void> block_;
  mutable Input tensor_;
};

}  // namespace tfsc::operations
