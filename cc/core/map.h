// A relation between input rows and output rows: what convolution and reduction run over.
#pragma once

#include <memory>

#include "cc/core/backend.h"
#include "cc/core/memo.h"

namespace tfsc {

// A map can be read in reverse, with inputs and outputs exchanged. Each layout of each direction
// is built on first use.
class Map : public Placed<Map> {
 public:
  // A kernel map: in[i] = out[o] + offsets[k] * (the finer of the two strides).
  Map(const Place& place, std::shared_ptr<const CoordinateSet> in,
      std::shared_ptr<const CoordinateSet> out, Offsets offsets);
  // Lists that are known to be valid, whose entries refer to `edges` edge scales.
  Map(const Place& place, Lists lists, int64_t kernel_volume, int64_t edges);
  // Each row reads itself.
  Map(const Place& place, int64_t rows);
  std::shared_ptr<Map> CopyTo(Backend& backend);

  // Output row o reads the rows in table[o] other than -1. The table is known to be valid.
  static std::shared_ptr<Map> FromTable(Backend& backend, const Array<int32_t>& table,
                                        int64_t width, int64_t inputs);

  int64_t inputs(bool reverse) const { return reverse ? outputs_ : inputs_; }
  int64_t outputs(bool reverse) const { return inputs(!reverse); }
  int64_t kernel_volume() const { return kernel_volume_; }
  // 0 for a kernel map, whose pairs have no fixed numbering.
  int64_t edges() const { return edges_; }
  // Whether each row is known to read just itself.
  bool is_identity() const { return is_identity_; }

  const Lists& GetLists(Backend& backend, bool reverse);
  // The reverse plan is mirrored. A symmetric kernel on one set then needs one plan for both.
  const ConvPlan& GetPlan(Backend& backend, bool reverse);

  // A convolution over this map, for the caller to complete.
  Convolution StartConvolution(Backend& backend, bool reverse);

 private:
  std::shared_ptr<const ConvPlan> BuildPlan(Backend& backend, bool reverse);

  std::shared_ptr<const CoordinateSet> in_, out_;  // null unless this is a kernel map
  Offsets offsets_;
  int64_t inputs_, outputs_, kernel_volume_, edges_ = 0;
  bool is_identity_ = false;
  Lazy<const Lists> lists_[2];
  Lazy<const ConvPlan> plans_[2];
};

// Neighbour lists as a user gave them. With one kernel element, `element` may be empty.
struct UncheckedLists {
  IntView index;
  IntView element;
  const int64_t* row_splits;
  int64_t row_split_count;
  const char* index_name = "neighbors_index";
  const char* row_splits_name = "neighbors_row_splits";
};

// Checks every value.
Lists CheckLists(Backend& backend, const UncheckedLists& given, int64_t inputs,
                 int64_t kernel_volume);

}  // namespace tfsc
