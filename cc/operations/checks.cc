#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

FloatType FloatTypeOf(const Input& input) {
  switch (input.type) {
    case ElementType::kFloat16:
      return FloatType::kFloat16;
    case ElementType::kBfloat16:
      return FloatType::kBfloat16;
    case ElementType::kFloat32:
      return FloatType::kFloat32;
    case ElementType::kFloat64:
      return FloatType::kFloat64;
    default:
      Fail(input.name, ": expected floats, but got ", NameOf(input.type), ".");
  }
}

}  // namespace

std::string FormatShape(const Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) text += (i ? "," : "") + std::to_string(shape[i]);
  return text + "]";
}

void RequireRank(const Input& input, int rank) {
  if (input.rank() == rank) return;
  Fail(input.name, ": expected rank ", rank, ", but got shape ", FormatShape(input.shape), ".");
}

void RequireType(const Input& input, ElementType type) {
  Require(input.type == type, input.name, ": expected ", NameOf(type), ", but got ",
          NameOf(input.type), ".");
}

FloatType WideFloatType(const Input& input) {
  if (input.type != ElementType::kFloat64) RequireType(input, ElementType::kFloat32);
  return FloatTypeOf(input);
}

void RequirePositions(const Input& input) {
  if (input.rank() != 2 || input.shape[1] != 3) {
    Fail(input.name, ": expected shape [N, 3], but got ", FormatShape(input.shape), ".");
  }
  Require(input.shape[0] <= kMaxRows, input.name, ": ", input.shape[0],
          " rows exceed the limit of ", kMaxRows, ".");
}

IntView Integers(const Input& input, int rank) {
  RequireRank(input, rank);
  switch (input.type) {
    case ElementType::kUint8:
      return {input.data, input.size(), IntType::kUint8};
    case ElementType::kInt16:
      return {input.data, input.size(), IntType::kInt16};
    case ElementType::kInt32:
      return {input.data, input.size(), IntType::kInt32};
    case ElementType::kInt64:
      return {input.data, input.size(), IntType::kInt64};
    default:
      Fail(input.name, ": expected uint8, int16, int32 or int64, but got ", NameOf(input.type),
           ".");
  }
}

Array<int32_t> Coordinates(Backend& backend, const Input& input, int64_t rank) {
  if (input.rank() != 2 || input.shape[1] != 1 + rank) {
    Fail(input.name, ": expected shape [N, ", 1 + rank, "], the batch index first, but got ",
         FormatShape(input.shape), ".");
  }
  return backend.CheckedIndices(Integers(input, 2),
                                {input.name, kInt32Min, kInt32Max, "an int32,", 1 + rank});
}

Array<int64_t> RowSplits(Backend& backend, const Input& input, int64_t entries) {
  RequireRank(input, 1);
  RequireType(input, ElementType::kInt64);
  return backend.CheckedRowSplits(static_cast<const int64_t*>(input.data), input.size(), entries,
                                  input.name);
}

std::vector<int64_t> CloudSplits(Backend& backend, const Input& input, int64_t rows) {
  if (input.size() == 0) return {0, rows};
  const Array<int64_t> checked = RowSplits(backend, input, rows);
  return backend.Download(checked.data(), checked.size());
}

void RequireSameClouds(const Input& input, const std::vector<int64_t>& splits, const Input& other,
                       const std::vector<int64_t>& other_splits) {
  Require(splits.size() == other_splits.size(), input.name, ": gives ", splits.size() - 1,
          " batch items, but ", other.name, " gives ", other_splits.size() - 1,
          ". Give both, or neither.");
}

Features::Features(const Input& input)
    : data(input.data),
      stored(input.type),
      wide(stored == ElementType::kFloat64 ? stored : ElementType::kFloat32),
      type(FloatTypeOf(input)) {
  if (input.rank() != 2 || input.shape[1] == 0) {
    Fail(input.name, ": expected shape [rows, channels] with at least one channel, but got ",
         FormatShape(input.shape), ".");
  }
  rows = input.shape[0];
  channels = input.shape[1];
}

Features::Features(const Input& input, int64_t wanted_rows) : Features(input) {
  Require(rows == wanted_rows, input.name, ": has ", rows, " rows, but must have ", wanted_rows,
          ", one for each voxel or point.");
}

Features Features::Alike(const Input& other, int64_t wanted_rows, int64_t wanted_channels) const {
  RequireType(other, stored);
  const Features features(other, wanted_rows);
  Require(wanted_channels == -1 || features.channels == wanted_channels, other.name, ": has ",
          features.channels, " channels, but must have ", wanted_channels, ".");
  return features;
}

void Features::RequireWide(const Input& input) const {
  Require(input.type == wide, input.name, ": with ", NameOf(stored), " features, expected ",
          NameOf(wide), ", but got ", NameOf(input.type), ".");
}

const void* Features::Vector(const Input& input, int64_t length, const char* things) const {
  RequireWide(input);
  if (input.rank() != 1 || input.shape[0] != length) {
    Fail(input.name, ": expected one value for each of the ", length, " ", things,
         ", but got shape ", FormatShape(input.shape), ".");
  }
  return input.data;
}

const void* Features::OptionalVector(const Input& input, int64_t length, const char* things) const {
  return input.size() == 0 ? nullptr : Vector(input, length, things);
}

Normalization CheckNormalization(const Features& x, int64_t rows, int64_t channels,
                                 const BatchNorm* norm, const Ending& ending) {
  Normalization job{x.type, rows, channels};
  if (ending.residual) job.residual = x.Alike(*ending.residual, rows, channels).data;
  job.relu = ending.relu;
  if (!norm) return job;
  job.gamma = x.Vector(norm->gamma, channels, "channels");
  job.mean = x.Vector(norm->mean, channels, "channels");
  job.variance = x.Vector(norm->variance, channels, "channels");
  job.beta = x.Vector(norm->beta, channels, "channels");
  job.epsilon = norm->epsilon;
  return job;
}

}  // namespace tfsc::operations
