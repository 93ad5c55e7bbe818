// One run of a node: unpacks its inputs for an operation, and takes the results. Everything throws.
#pragma once

#include <memory>
#include <vector>

#include "cc/cpu/backend.h"
#include "cc/operations.h"
#include "ort/api.h"
#include "ort/kept.h"

namespace tfsc::ort {

using operations::ElementType;
using operations::Input;

// What a function of the runtime failed with. It is handed back as it is.
struct RuntimeFailure {
  Status* status;
};

inline void Check(Status* status) {
  if (status) throw RuntimeFailure{status};
}

// Files hold int64 where operations give int32, so such results are widened.
class NodeOutput final : public operations::Output {
 public:
  NodeOutput(const Api& api, Context* context, size_t index)
      : api_(api), context_(context), index_(index) {}

  void* Allocate(ElementType type, const operations::Shape& shape) const override;
  void Share(Backend& backend, ElementType type, const operations::Shape& shape,
             const std::shared_ptr<void>& block) const override;

 private:
  const Api& api_;
  Context* context_;
  size_t index_;
};

int64_t AsInteger(const Input& input);
// Files hold strides with a 1 in front, for the batch index.
operations::Stride AsStride(const Input& input);

class Call {
 public:
  Call(const Api& api, Context* context, Backend& backend, Kept& kept)
      : backend(backend), kept(kept), api_(api), context_(context) {}

  Backend& backend;
  Kept& kept;

  // Inputs are read in their order. Errors call each by `name`.
  Input Next(const char* name);
  int64_t NextInteger(const char* name) { return AsInteger(Next(name)); }
  double NextNumber(const char* name);
  operations::Stride NextStride() { return AsStride(Next("tensor_stride")); }

  std::shared_ptr<Manager> ManagerOf(const Input& voxels, const operations::Stride& stride) {
    return kept.sets.ManagerOf(backend, voxels, stride);
  }

  NodeOutput Out(size_t index) const { return {api_, context_, index}; }

 private:
  const Api& api_;
  Context* context_;
  size_t next_ = 0;
};

}  // namespace tfsc::ort
