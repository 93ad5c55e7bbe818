// The vector code for int8 filters. Every instruction set gives the same integer sums.
//
// Each input row is quantized by its own largest value, so no row depends on another. A row without
// negative values gets the levels 0 to 255, and any other gets -127 to 127.
#pragma once

#include "cc/cpu/kernels.h"

namespace tfsc::cpu {

inline constexpr float kLeastQuantized = 1e-30;  // a row with nothing larger counts as zeros

// A "word" is 32 bits, and holds the few channels that one instruction multiplies in each lane.
struct IntegerJob : ConvJob<float> {
  struct Row {
    float scale;     // of one level
    int32_t offset;  // that was added to each level, so that it fits the instruction's type
  };

  int64_t steps;                 // words in the depth
  int64_t row_words;             // of a quantized row, which is padded to whole vectors of features
  uint32_t* quantized;           // [inputs, row_words]
  Row* rows;                     // [inputs]
  const uint32_t* packed_words;  // [K][panel][steps][the panel's columns], with matrix_words() each

  // After a matrix comes a row that undoes the offset, and a row of zeros for rows that have none.
  int64_t matrix_words() const { return (steps + 2) * width; }
};

class IntegerKernels {
 public:
  virtual int channels_in_a_word() const = 0;
  virtual void QuantizeRows(const IntegerJob& job, int64_t begin, int64_t end) const = 0;
  virtual void Pack(const IntegerJob& job, const int8_t* matrix, uint32_t* to) const = 0;
  // Adds each pair's integer sums, times its input's scale, to the tile's sums.
  virtual void SumTile(const IntegerJob& job, int64_t tile, float* sums) const = 0;

 protected:
  ~IntegerKernels() = default;
};

}  // namespace tfsc::cpu
