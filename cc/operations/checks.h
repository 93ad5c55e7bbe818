// What the operations share: turning a front end's tensors into what a back end takes.
#pragma once

#include <string>

#include "cc/core/error.h"
#include "cc/core/map.h"
#include "cc/operations.h"

namespace tfsc::operations {

// "[2,3]"
std::string FormatShape(const Shape& shape);

void RequireRank(const Input& input, int rank);
void RequireType(const Input& input, ElementType type);
// Refuses all but float32 and float64.
FloatType WideFloatType(const Input& input);
// [N, 3], within the limit on rows.
void RequirePositions(const Input& input);

IntView Integers(const Input& input, int rank);
// An int32 copy of [N, 1 + rank] integers.
Array<int32_t> Coordinates(Backend& backend, const Input& input, int64_t rank);
// A checked copy of an int64 vector.
Array<int64_t> RowSplits(Backend& backend, const Input& input, int64_t entries);
// The same on the host. Row splits without values mean one cloud.
std::vector<int64_t> CloudSplits(Backend& backend, const Input& input, int64_t rows);
void RequireSameClouds(const Input& input, const std::vector<int64_t>& splits, const Input& other,
                       const std::vector<int64_t>& other_splits);

// A matrix of floats with at least one channel.
struct Features {
  explicit Features(const Input& input);
  Features(const Input& input, int64_t rows);

  // Another matrix of this one's type, with these rows and, unless that is -1, these channels.
  Features Alike(const Input& other, int64_t rows, int64_t channels = -1) const;

  void RequireWide(const Input& input) const;
  // A wide vector with a value for each of `length` things.
  const void* Vector(const Input& input, int64_t length, const char* things) const;
  // The same, or null if the input has no values.
  const void* OptionalVector(const Input& input, int64_t length, const char* things) const;

  const void* data;
  int64_t rows, channels;
  ElementType stored, wide;
  FloatType type;
};

// A map in the back end's place, read in one direction.
struct LocalMap {
  LocalMap(Backend& backend, DirectedMap given)
      : map(given.map.On(backend)),
        reverse(given.reverse),
        inputs(map.inputs(reverse)),
        outputs(map.outputs(reverse)) {}

  Map& map;
  bool reverse;
  int64_t inputs, outputs;
};

// The steps of `norm`, if any, and of `ending`, on `rows` by `channels` values of x's type.
Normalization CheckNormalization(const Features& x, int64_t rows, int64_t channels,
                                 const BatchNorm* norm, const Ending& ending);

inline void Share(Backend& backend, const Array<int32_t>& values, const Output& output) {
  output.Share(backend, ElementType::kInt32, {values.size()}, values.block());
}

inline void Share(Backend& backend, const Array<int64_t>& values, const Output& output) {
  output.Share(backend, ElementType::kInt64, {values.size()}, values.block());
}

}  // namespace tfsc::operations
