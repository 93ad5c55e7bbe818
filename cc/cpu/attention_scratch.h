// The arrays that one thread needs for one head of attention.
#pragma once

#include <algorithm>

#include "cc/core/array.h"

namespace tfsc::cpu {

// The memory must start zeroed. Nothing is ever written to a row's padding but zeros.
template <class Wide>
struct AttentionScratch {
  static constexpr int64_t kMostQueries = 64;  // in a block
  static constexpr int64_t kBlockKeys = 48;   // so that a block's weights stay in the nearest cache
  static constexpr int64_t kKeyMultiple = 8;  // keys are read and summed in such groups

  AttentionScratch(int64_t width, int64_t lanes, int64_t most_keys, bool backward)
      : width(width),
        padded(RoundUp(width, std::max<int64_t>(lanes, 4))),
        key_values_((RoundUp(most_keys, 16) + 16) * padded),
        backward_(backward) {}

  int64_t size() const {
    return (backward_ ? 4 : 2) * key_values_ + (5 * padded + 2 * kBlockKeys + 2) * kMostQueries;
  }

  AttentionScratch In(Wide* memory) const {
    AttentionScratch at = *this;
    const auto take = [&](int64_t count) { return (memory += count) - count; };
    for (Wide** each : {&at.weights, &at.slopes}) *each = take(kBlockKeys * kMostQueries);
    for (Wide** each : {&at.log_sums, &at.dots}) *each = take(kMostQueries);
    for (Wide** each : {&at.query_columns, &at.gradient_columns, &at.sum_columns, &at.query_rows,
                        &at.gradient_rows}) {
      *each = take(padded * kMostQueries);
    }
    for (Wide** each : {&at.keys, &at.values}) *each = take(key_values_);
    for (Wide** each : {&at.key_gradients, &at.value_gradients}) {
      *each = take(backward_ ? key_values_ : 0);
    }
    return at;
  }

  int64_t width, padded;
  Wide *keys{}, *values{}, *key_gradients{}, *value_gradients{};  // [key][padded]
  Wide *query_rows{}, *gradient_rows{};                           // [query][padded]
  Wide *query_columns{}, *gradient_columns{}, *sum_columns{};     // [padded][query]
  Wide *weights{}, *slopes{};  // [key][query]: the softmax, and the scores' gradient
  Wide *log_sums{}, *dots{};   // [query]; a dot is that of an output and its gradient

 private:
  int64_t key_values_;
  bool backward_;
};

}  // namespace tfsc::cpu
