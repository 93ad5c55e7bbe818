// A map's pairs in the three layouts that the convolution kernels read.
#pragma once

#include <optional>

#include "cc/core/memo.h"
#include "cc/cuda/lists.cuh"
#include "cc/cuda/table.cuh"

namespace tfsc::cuda {

// Grouped by kernel element. The arrays may be longer than the last split says.
struct Pairs {
  Array<int64_t> splits;  // [K + 1]
  Array<int32_t> inputs, outputs;
  Array<int32_t> edges;  // empty for a kernel map
};

// Starts as a table or as lists. The other layouts are built on first use.
class Plan final : public ConvPlan {
 public:
  Plan(Table table, int64_t volume, int64_t inputs, int64_t outputs);
  Plan(Lists lists, int64_t volume);
  // Of one element, through which each of `rows` reads itself.
  Plan(Table table, Pairs pairs, int64_t rows);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  const Lists& GetLists(CudaBackend& backend) const;
  const Pairs& GetPairs(CudaBackend& backend) const;
  // Null if it would be too large, or if a row uses an element twice.
  const Table* GetTable(CudaBackend& backend) const;

 private:
  const int64_t volume_, inputs_, outputs_;
  const bool began_as_table_;
  mutable Lazy<const std::optional<Table>> table_;
  mutable Lazy<const Lists> lists_;
  mutable Lazy<const Pairs> pairs_;
};

}  // namespace tfsc::cuda
