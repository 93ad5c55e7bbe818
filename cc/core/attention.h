// The jobs of a transformer block, as a back end is given them.
#pragma once

#include <cstdint>

#include "cc/core/array.h"

namespace tfsc {

// One segment, as places in an order of the rows. Its queries are [begin, end) and its keys
// [first_key, end). Keys before `begin` are borrowed from the segment before, which borrows none.
struct Span {
  int32_t first_key, begin, end;
};

// output = softmax(scale * q k^T) v, for each head within each segment.
struct Attention {
  const Span* spans = nullptr;  // which follow each other without a gap
  int64_t segments = 0;
  const int32_t* order = nullptr;  // the row at each place, or null if that is the place itself
  int64_t rows = 0;
  FloatType type = FloatType::kFloat32;
  int64_t heads = 0;
  int64_t width = 0;          // of a head
  const void* qkv = nullptr;  // [rows, 3, heads, width]
  double scale = 1;

  // Cross-attention has no order, and has keys of its own for each segment, which borrow none. A
  // segment that lacks either side is empty on both, and no result is written for its rows.
  const Span* key_spans = nullptr;
  int64_t context_rows = 0;
  const void* context = nullptr;  // [context_rows, 2, heads, width]. `qkv` then has only queries.

  TFSC_ANYWHERE bool InContext(int part) const { return key_spans && part > 0; }
  TFSC_ANYWHERE int64_t RowsOf(int part) const { return InContext(part) ? context_rows : rows; }
  TFSC_ANYWHERE const void* ArrayOf(int part) const { return InContext(part) ? context : qkv; }
  // Its keys are [first_key, end).
  TFSC_ANYWHERE Span KeysOf(int64_t segment) const {
    return (key_spans ? key_spans : spans)[segment];
  }
  TFSC_ANYWHERE int64_t RowAt(int64_t place) const { return order ? order[place] : place; }
  // Where one head of the row at a place starts: in an output, and in the array of part 0, 1 or 2.
  TFSC_ANYWHERE int64_t OutputAt(int64_t place, int64_t head) const {
    return (RowAt(place) * heads + head) * width;
  }
  TFSC_ANYWHERE int64_t PartAt(int part, int64_t place, int64_t head) const {
    const int64_t slot = !key_spans ? RowAt(place) * 3 + part : part ? place * 2 + part - 1 : place;
    return (slot * heads + head) * width;
  }
  // In the wide [heads, places] array of each softmax's log2(sum(exp(score))).
  TFSC_ANYWHERE int64_t LogSumAt(int64_t place, int64_t head) const { return head * rows + place; }
};

struct AttentionGradient {
  const void* output = nullptr;
  const void* log_sums = nullptr;
  const void* output_gradient = nullptr;
  void* qkv = nullptr;
  void* context = nullptr;  // only for cross-attention

  TFSC_ANYWHERE void* OfKeys() const { return context ? context : qkv; }
};

// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, with each row's own statistics.
struct RowNormalization {
  FloatType type = FloatType::kFloat32;
  int64_t rows = 0;
  int64_t channels = 0;
  const void* features = nullptr;
  const void* gamma = nullptr;  // wide, as is beta
  const void* beta = nullptr;
  double epsilon = 0;
};

inline constexpr double kLog2OfE = 1.4426950408889634;
inline constexpr double kRootOfHalf = 0.7071067811865476;
inline constexpr double kNormalDensityAtZero = 0.3989422804014327;

}  // namespace tfsc
