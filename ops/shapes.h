// Pieces of shape functions. They infer; the kernels check, because their messages name the cause.
#pragma once

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tfsc::ops {

using Shapes = ::tensorflow::shape_inference::InferenceContext;
using ::tensorflow::shape_inference::DimensionHandle;
using ::tensorflow::shape_inference::ScalarShape;

// An input's size along an axis; unknown if it has no such axis.
inline DimensionHandle InputSize(Shapes* c, int input, int axis) {
  const auto shape = c->input(input);
  const bool exists = c->RankKnown(shape) && axis < c->Rank(shape) && -axis <= c->Rank(shape);
  return exists ? c->Dim(shape, axis) : c->UnknownDim();
}

// The number of rows that an input of row splits describes.
inline DimensionHandle RowsOfSplits(Shapes* c, int input) {
  const int64_t splits = c->Value(InputSize(c, input, 0));
  return splits > 0 ? c->MakeDim(splits - 1) : c->UnknownDim();
}

inline absl::Status UnknownVectors(Shapes* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(c->UnknownDim()));
  return absl::OkStatus();
}

inline absl::Status LikeTheFirstInputs(Shapes* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->input(i));
  return absl::OkStatus();
}

inline absl::Status FeaturesAndTwoVectors(Shapes* c) {
  c->set_output(0, c->input(0));
  c->set_output(1, c->Vector(InputSize(c, 0, 1)));
  c->set_output(2, c->Vector(InputSize(c, 0, 1)));
  return absl::OkStatus();
}

// Any number of rows, with the channels of the first input.
inline absl::Status SameChannels(Shapes* c) {
  c->set_output(0, c->Matrix(c->UnknownDim(), InputSize(c, 0, 1)));
  return absl::OkStatus();
}

}  // namespace tfsc::ops
