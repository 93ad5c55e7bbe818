// The decoder of managers, maps and point clouds.
#include "cc/operations.h"
#include "tests/native/fuzz/fuzz.h"

namespace tfsc::testing {
namespace {

using operations::Decode;
using operations::Encode;
using operations::Encoding;

template <class T>
Array<T> Any(Backend& backend, Choices& choices, int64_t count, int below = 8, T least = 0) {
  return backend.Upload(choices.Numbers<T>(count, below, least));
}

// Spoils some parts of a plausible encoding. What is then taken must survive a second trip.
template <class T>
std::shared_ptr<T> DecodeSpoilt(Backend& backend, Choices& choices, Encoding parts) {
  while (choices.Below(4) == 1 && !parts.empty()) {
    auto& part = parts[choices.Below(parts.size())];
    const int kind = choices.Below(4), size = choices.Below(20);
    if (kind == 0) part = Any<int32_t>(backend, choices, size);
    if (kind == 1) part = Any<int64_t>(backend, choices, size);
    if (kind == 2) part = Any<double>(backend, choices, size);
    if (kind == 3) parts.pop_back();
  }
  std::shared_ptr<T> value;
  Decode(backend, parts, value);
  try {
    Decode(backend, Encode(backend, *value), value);
  } catch (const std::invalid_argument&) {
    std::abort();
  }
  return value;
}

std::shared_ptr<Map> FromManager(Backend& backend, Choices& choices) {
  const int rank = choices.Below(9), rows = choices.Below(12);
  const auto manager = DecodeSpoilt<Manager>(
      backend, choices,
      {Any<int32_t>(backend, choices, rows * (1 + rank)),
       Any<int32_t>(backend, choices, rank, 1, 1), Any<int64_t>(backend, choices, 1, 12, -1)});
  return manager->BatchMap(backend, manager->root().stride);
}

std::shared_ptr<Map> FromMap(Backend& backend, Choices& choices) {
  const int entries = choices.Below(20), edges = choices.Below(2) ? entries : 0;
  std::vector<int64_t> sizes = choices.Numbers<int64_t>(3, 20, 6);
  if (choices.Below(2)) sizes[2] = choices.Below(2) ? entries : 60;
  return DecodeSpoilt<Map>(
      backend, choices,
      {backend.Upload(sizes), backend.Upload(choices.RowSplits(entries)),
       Any<int32_t>(backend, choices, entries), Any<int32_t>(backend, choices, entries, 6),
       Any<int32_t>(backend, choices, edges, 60)});
}

std::shared_ptr<Map> FromPoints(Backend& backend, Choices& choices) {
  const int rank = choices.Below(9), rows = choices.Below(12), items = choices.Below(2) * rows;
  const auto cloud = DecodeSpoilt<PointCloud>(
      backend, choices,
      {Any<double>(backend, choices, rows * rank), Any<int32_t>(backend, choices, items, 2),
       Any<double>(backend, choices, rank, 2, 0.25)});
  const Stride stride = choices.Numbers<int32_t>(cloud->voxel_size().size(), 3, 1);
  cloud->CornerWeights(backend, stride, FloatType::kFloat64);
  return cloud->VoxelMap(backend, *cloud->manager(), stride, choices.Below(2));
}

}  // namespace

void Fuzz(Backend& backend, Choices& choices) {
  const int kind = choices.Below(3);
  const auto map = (kind == 0 ? FromManager : kind == 1 ? FromMap : FromPoints)(backend, choices);
  ExerciseSmallMap(backend, *map, choices);
}

}  // namespace tfsc::testing
