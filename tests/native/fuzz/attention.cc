// Orders, segments, attention and the steps around it, through the checked operations.
#include <cmath>
#include <set>

#include "cc/core/segments.h"
#include "cc/operations.h"
#include "tests/native/exercise.h"
#include "tests/native/fuzz/fuzz.h"

namespace tfsc::testing {
namespace {

using namespace operations;

template <class T>
Input InputOf(const Array<T>& values, ElementType type, const Shape& shape) {
  return {"input", type, shape, values.data()};
}

std::shared_ptr<Segments> OfVoxels(Backend& backend, Choices& choices) {
  const int rank = 1 + choices.Below(7), rows = choices.Below(40);
  std::vector<int32_t> values;
  for (int i = 0; i < rows * (1 + rank); ++i) {
    values.push_back(i % (1 + rank) ? choices.Number<int32_t>(9) : choices.Below(3));
  }
  const Array<int32_t> cells = backend.Upload(values);
  const Input coordinates = InputOf(cells, ElementType::kInt32, {rows, 1 + rank});
  const Stride stride(rank, 1);
  const auto manager = MakeManager(backend, coordinates, stride, -1, true, OwnedOutput(backend));
  const Ordering ordering{
      choices.Number<int64_t>(4),
      choices.Below(2) ? -1 - int64_t(choices.Below(2)) : choices.Number<int64_t>(34),
      choices.Number<int64_t>(2)};
  if (choices.Below(3) == 0) {
    const int axes = choices.Below(4) ? rank : choices.Below(3);
    return MakeWindows(backend, *manager, stride, choices.Numbers<int32_t>(axes, 6, 1),
                       choices.Numbers<int64_t>(axes));
  }
  if (choices.Below(3) == 0) {
    const OwnedOutput codes(backend);
    Serialize(backend, coordinates, ordering, codes);
    const auto* const first = static_cast<const int64_t*>(codes.tensor().data);
    Expect(int64_t(std::set(first, first + rows).size()) == CountVoxels(backend, *manager, stride),
           "Each voxel has a code of its own.");
  }
  return MakePatches(backend, *manager, stride, ordering, choices.Number<int64_t>(20),
                     choices.Below(2));
}

std::shared_ptr<Segments> AnySegments(Backend& backend, Choices& choices) {
  if (choices.Below(4) > 0) return OfVoxels(backend, choices);
  const int rows = choices.Below(120);
  const Array<int64_t> splits = backend.Upload(choices.RowSplits(rows));
  return MakeSegments(backend, InputOf(splits, ElementType::kInt64, {splits.size()}), rows);
}

// Sends the segments through their encoding, and sometimes spoils that.
void Reencode(Backend& backend, Choices& choices, std::shared_ptr<Segments>& segments) {
  const Encoding parts = Encode(backend, *segments);
  const auto& part = std::get<Array<int32_t>>(parts[choices.Below(2)]);
  if (!part.empty() && choices.Below(4) == 0) {
    part[choices.Below(256) % part.size()] = choices.Number<int32_t>(40);
  }
  Decode(backend, parts, segments);
}

float Sum(const Input& matrix, int64_t column) {
  float sum = 0;
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    sum += static_cast<const float*>(matrix.data)[row * matrix.shape[1] + column];
  }
  return sum;
}

void AttendAcross(Backend& backend, Choices& choices) {
  const int64_t rows = choices.Below(90), keys = choices.Below(90),
                channels = 1 + choices.Below(24);
  std::vector<int64_t> cuts[] = {{0, choices.Below(rows + 1), rows},
                                 {0, choices.Below(keys + 1), keys}};
  if (choices.Below(8) == 0) cuts[1] = choices.RowSplits(keys);
  const Array<int64_t> splits = backend.Upload(cuts[0]), key_splits = backend.Upload(cuts[1]);
  const Array<float> query = Pattern(backend, rows * channels, 1);
  const Array<float> key_value = Pattern(backend, keys * 2 * channels, 2);
  const CrossAttention attention{InputOf(query, ElementType::kFloat32, {rows, channels}),
                                 InputOf(key_value, ElementType::kFloat32, {keys, 2 * channels}),
                                 InputOf(splits, ElementType::kInt64, {splits.size()}),
                                 InputOf(key_splits, ElementType::kInt64, {key_splits.size()}),
                                 choices.Number<int64_t>(4),
                                 std::nullopt};
  const OwnedOutput output(backend), log_sums(backend), of_query(backend), of_keys(backend);
  Attend(backend, attention, output, log_sums);
  AttendGradient(backend, attention, output.tensor(), log_sums.tensor(), attention.query, of_query,
                 of_keys);
  for (int64_t c = 0; c < channels; ++c) {
    Expect(std::abs(Sum(of_keys.tensor(), c)) < 1e-2, "The keys' gradients cancel.");
  }
}

}  // namespace

void Fuzz(Backend& backend, Choices& choices) {
  if (choices.Below(5) == 1) return AttendAcross(backend, choices);
  std::shared_ptr<Segments> segments = AnySegments(backend, choices);
  Reencode(backend, choices, segments);
  const int64_t heads = choices.Number<int64_t>(4), channels = 1 + choices.Below(24);
  const int64_t rows = choices.Below(16) ? segments->size() : choices.Below(4);
  if (rows > 1000) return;
  const Array<float> qkv = Pattern(backend, rows * 3 * channels, 1);
  const Array<float> upstream = Pattern(backend, rows * channels, 2);
  const Input g = InputOf(upstream, ElementType::kFloat32, {rows, channels});
  const SegmentAttention attention{
      *segments, InputOf(qkv, ElementType::kFloat32, {rows, 3 * channels}), heads, std::nullopt};
  const OwnedOutput output(backend), log_sums(backend), gradient(backend);
  Attend(backend, attention, output, log_sums);
  AttendGradient(backend, attention, output.tensor(), log_sums.tensor(), g, gradient);
  // Each query's weights sum to 1, and adding one vector to every key changes nothing.
  for (int64_t c = 0; c < channels; ++c) {
    Expect(std::abs(Sum(gradient.tensor(), 2 * channels + c) - Sum(g, c)) < 1e-2,
           "The values get all of the output's gradient.");
    Expect(std::abs(Sum(gradient.tensor(), channels + c)) < 1e-2, "The keys' gradients cancel.");
  }

  const Array<float> vector = Pattern(backend, channels + (choices.Below(16) == 0), 3);
  const Input gamma = InputOf(vector, ElementType::kFloat32, {vector.size()});
  const OwnedOutput y(backend), d_gamma(backend), d_beta(backend);
  NormalizeLayer(backend, output.tensor(), gamma, gamma, 1e-5, y);
  Gelu(backend, y.tensor(), output);
  GeluGradient(backend, y.tensor(), g, gradient);
  NormalizeLayerGradient(backend, y.tensor(), gamma, 1e-5, g, output, d_gamma, d_beta);
  Expect(static_cast<const float*>(d_beta.tensor().data)[0] == Sum(g, 0), "Beta gets every row.");
}

}  // namespace tfsc::testing
