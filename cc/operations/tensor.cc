#include "cc/operations/tensor.h"

#include <algorithm>

#include "cc/core/backend.h"

namespace tfsc::operations {
namespace {

struct Description {
  const char* name;
  int64_t bytes;
};

// In the order of ElementType.
constexpr Description kTypes[] = {{"int8", 1},    {"uint8", 1},    {"int16", 2},   {"uint16", 2},
                                  {"int32", 4},   {"uint32", 4},   {"int64", 8},   {"uint64", 8},
                                  {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8}};

int64_t Product(int64_t first, const Shape& shape) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) return 0;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(first, size, &first)) throw std::bad_alloc();
  }
  return first;
}

}  // namespace

const char* NameOf(ElementType type) { return kTypes[static_cast<int>(type)].name; }
int64_t BytesOf(ElementType type) { return kTypes[static_cast<int>(type)].bytes; }
int64_t BytesOf(ElementType type, const Shape& shape) { return Product(BytesOf(type), shape); }

int64_t Input::size() const { return Product(1, shape); }

void Output::Repeat(Backend& backend, const Input& input) const {
  backend.Copy(input.data, BytesOf(input.type, input.shape), Allocate(input.type, input.shape));
}

void Output::Share(Backend& backend, ElementType type, const Shape& shape,
                   const std::shared_ptr<void>& block) const {
  backend.Copy(block.get(), BytesOf(type, shape), Allocate(type, shape));
}

void* OwnedOutput::Allocate(ElementType type, const Shape& shape) const {
  block_ = Array<char>(allocator_, BytesOf(type, shape)).block();
  tensor_ = {"result", type, shape, block_.get()};
  return block_.get();
}

void OwnedOutput::Share(Backend&, ElementType type, const Shape& shape,
                        const std::shared_ptr<void>& block) const {
  block_ = block;
  tensor_ = {"result", type, shape, block_.get()};
}

}  // namespace tfsc::operations
