// Boxes of any size and place, through the checked operations, and against all pairs.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cc/core/box_geometry.h"
#include "cc/operations.h"
#include "tests/native/exercise.h"
#include "tests/native/fuzz/fuzz.h"

namespace tfsc::testing {
namespace {

using namespace operations;

template <class T>
Input InputOf(const std::vector<T>& values, const Shape& shape) {
  const ElementType type = std::is_integral_v<T> ? ElementType::kInt64
                           : sizeof(T) == 4      ? ElementType::kFloat32
                                                 : ElementType::kFloat64;
  return {"input", type, shape, values.data()};
}

template <class T>
const T* Values(const OwnedOutput& output) {
  return static_cast<const T*>(output.tensor().data);
}

std::vector<int64_t> TwoClouds(Choices& choices, int64_t rows) {
  return choices.Below(16) ? std::vector<int64_t>{0, choices.Below(rows + 1), rows}
                           : choices.RowSplits(rows);
}

int64_t CloudOf(const std::vector<int64_t>& splits, int64_t row) {
  return splits.empty() ? 1 : std::upper_bound(splits.begin(), splits.end(), row) - splits.begin();
}

template <class T>
void FuzzWith(Backend& backend, Choices& choices) {
  // Copies of a few boxes fill several rounds from few bytes.
  const int64_t columns = choices.Below(32) ? 7 : choices.Below(9), distinct = choices.Below(12);
  const int64_t rows = distinct * (choices.Below(8) ? 1 : 8);
  std::vector<T> values = choices.Numbers<T>(distinct * columns, 3);
  for (int64_t i = values.size(); i < rows * columns; ++i) {
    values.push_back(values[i - distinct * columns] + (i % columns == 0));
  }
  const Input boxes = InputOf(values, {rows, columns});

  const OwnedOutput matrix(backend), of_a(backend), of_b(backend), kept(backend), found(backend);
  BoxIou(backend, {boxes, boxes, false, false}, matrix);
  const T* const iou = Values<T>(matrix);
  Expect(std::all_of(iou, iou + rows * rows, [](T x) { return x >= 0 && x <= 1; }),
         "An IoU is from 0 to 1.");
  BoxIouGradient(backend, {boxes, boxes, true, false}, matrix.tensor(), of_a, of_b);

  const std::vector<T> scores = choices.Numbers<T>(rows);
  const std::vector<int64_t> splits = TwoClouds(choices, rows);
  const Input box_splits = InputOf(splits, {int64_t(splits.size())});
  const T threshold = choices.Number<T>(1);
  SuppressBoxes(backend, {boxes, InputOf(scores, {rows}), box_splits, {}, threshold, rows}, kept);
  std::vector<int32_t> order(rows), greedy;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int i, int j) {
    return std::pair(CloudOf(splits, i), -scores[i]) < std::pair(CloudOf(splits, j), -scores[j]);
  });
  for (const int32_t row : order) {
    const auto covers = [&](int32_t other) {
      return CloudOf(splits, other) == CloudOf(splits, row) && iou[other * rows + row] > threshold;
    };
    if (std::none_of(greedy.begin(), greedy.end(), covers)) greedy.push_back(row);
  }
  Expect(greedy == std::vector(Values<int32_t>(kept), Values<int32_t>(kept) + kept.tensor().size()),
         "Suppression is the greedy one.");

  const int64_t points = choices.Below(30);
  const std::vector<T> positions = choices.Numbers<T>(3 * points, 3);
  const std::vector<int64_t> point_splits = TwoClouds(choices, points);
  FindBoxes(backend, InputOf(positions, {points, 3}), boxes,
            InputOf(point_splits, {int64_t(point_splits.size())}), box_splits, found);
  for (int64_t point = 0; point < points; ++point) {
    int64_t first = -1;
    for (int64_t row = rows - 1; row >= 0; --row) {
      const Cuboid box = boxes::CuboidOf(&values[row * columns]);
      const bool is_own = CloudOf(splits, row) == CloudOf(point_splits, point);
      if (is_own && boxes::Contains(box, &positions[3 * point])) first = row;
    }
    Expect(Values<int32_t>(found)[point] == first, "Each point finds its first box.");
  }
}

}  // namespace

void Fuzz(Backend& backend, Choices& choices) {
  (choices.Below(2) ? FuzzWith<float> : FuzzWith<double>)(backend, choices);
}

}  // namespace tfsc::testing
