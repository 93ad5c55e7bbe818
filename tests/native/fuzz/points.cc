// Neighbour search, sampling and continuous convolution, through the checked operations.
#include <algorithm>
#include <cmath>

#include "cc/core/one_query.h"
#include "cc/operations.h"
#include "tests/native/exercise.h"
#include "tests/native/fuzz/fuzz.h"

namespace tfsc::testing {
namespace {

using namespace operations;

template <class T>
Input InputOf(const Array<T>& values, const Shape& shape) {
  const ElementType type = std::is_integral_v<T> ? ElementType::kInt64
                           : sizeof(T) == 4      ? ElementType::kFloat32
                                                 : ElementType::kFloat64;
  return {"input", type, shape, values.data()};
}

template <class T>
const T* ValuesOf(const OwnedOutput& output) {
  return static_cast<const T*>(output.tensor().data);
}

// A few chosen points, and then sometimes a crowd of near copies, which needs a second sort.
Array<double> AnyPositions(Backend& backend, Choices& choices) {
  std::vector<double> values = choices.Numbers<double>(3 * choices.Below(14), 3);
  const int copies = values.empty() || choices.Below(4) ? 0 : choices.Below(200);
  const double step = choices.Below(2) * std::ldexp(1, -choices.Below(40));
  for (int i = 0; i < 3 * copies; ++i) values.push_back(values[i % 3] + i * 7 % 11 * step);
  return backend.Upload(values);
}

// Each point that is chosen of a cloud is the farthest from those before it.
void Sample(Backend& backend, Choices& choices, const Input& positions, const Input& splits) {
  const OwnedOutput rows(backend);
  FarthestPoints(backend, positions, choices.Number<int64_t>(30), splits, rows);
  if (splits.size() > 0) return;
  const auto* const points = static_cast<const double*>(positions.data);
  std::vector<double> distances(positions.shape[0], INFINITY);
  for (int64_t i = 0; i < rows.tensor().size(); ++i) {
    const int64_t row = std::max_element(distances.begin(), distances.end()) - distances.begin();
    Expect(ValuesOf<int32_t>(rows)[i] == row, "Sampling chooses what brute force does.");
    for (size_t j = 0; j < distances.size(); ++j) {
      distances[j] =
          std::min(distances[j], Distance(Metric::kL2, points + 3 * j, points + 3 * row));
    }
    distances[row] = -1;
  }
}

// Of one cloud, with the nearest `k` or else those within `radius`.
void CompareWithBruteForce(const PointSearch& search, int64_t k, double radius,
                           const int32_t* index, const int64_t* splits) {
  const auto* const points = static_cast<const double*>(search.points.data);
  for (int64_t row = 0; row < search.queries.shape[0]; ++row) {
    const double* const query = static_cast<const double*>(search.queries.data) + 3 * row;
    std::vector<std::pair<double, int32_t>> all;
    for (int32_t i = 0; i < search.points.shape[0]; ++i) {
      all.emplace_back(Distance(search.metric, points + 3 * i, query), i);
    }
    if (k) std::sort(all.begin(), all.end());
    if (k) all.resize(std::min<size_t>(k, all.size()));
    std::vector<int32_t> wanted;
    for (const auto& [distance, i] : all) {
      if (search.ignore_query_point && std::equal(query, query + 3, points + 3 * i)) continue;
      if (k || distance <= (search.metric == Metric::kL2 ? radius * radius : radius)) {
        wanted.push_back(i);
      }
    }
    Expect(std::equal(wanted.begin(), wanted.end(), index + splits[row], index + splits[row + 1]),
           "A search finds what brute force does.");
  }
}

double Dot(const Input& a, const Input& b) {
  double sum = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    sum += double{static_cast<const float*>(a.data)[i]} * static_cast<const float*>(b.data)[i];
  }
  return sum;
}

void Convolve(Backend& backend, Choices& choices, Map& map, const PointSearch& search) {
  Shape shape = choices.Numbers<int64_t>(3, 4, 1);
  shape.insert(shape.end(), {1 + choices.Below(20), 1 + choices.Below(20)});
  const bool transposed = choices.Below(2);
  const int64_t inputs = map.inputs(false), outputs = map.outputs(false);
  const Shape of_extents{choices.Below(4) ? 1
                         : transposed     ? inputs
                                          : outputs,
                         1 + choices.Below(2) * 2};
  const auto extents = backend.Upload(choices.Numbers<double>(of_extents[0] * of_extents[1], 4, 1));
  const auto offset = backend.Upload(choices.Numbers<double>(3, 2));
  const PairPlaces places{map,
                          shape,
                          search.points,
                          search.queries,
                          InputOf(extents, of_extents),
                          InputOf(offset, {3}),
                          Mapping(choices.Below(3)),
                          choices.Below(2) == 0,
                          transposed};
  const OwnedOutput at(backend), y(backend), dx(backend), dw(backend), d_scale(backend),
      d_at(backend);
  PlacePairs(backend, places, ElementType::kFloat32, at);

  const Array<float> w = Pattern(backend, shape[0] * shape[1] * shape[2] * shape[3] * shape[4], 1);
  const Array<float> x = Pattern(backend, inputs * shape[3], 2),
                     scale = Pattern(backend, map.edges(), 3);
  const Array<float> upstream = Pattern(backend, outputs * shape[4], 4);
  const Input g = InputOf(upstream, {outputs, shape[4]});
  const InterpolatedConvolution conv{{map},
                                     InputOf(w, shape),
                                     InputOf(x, {inputs, shape[3]}),
                                     at.tensor(),
                                     InputOf(scale, {map.edges()}),
                                     Interpolation(choices.Below(3))};
  ConvolveInterpolated(backend, conv, y);
  ConvolveInterpolated(
      backend, {{map, true}, conv.filters, g, at.tensor(), conv.edge_scale, conv.interpolation},
      dx);
  InterpolatedFilterGradient(backend, conv, g, dw);
  InterpolatedEdgeGradients(backend, conv, g, d_scale, d_at);
  PlacePairsGradient(backend, places, d_at.tensor(), OwnedOutput(backend), OwnedOutput(backend),
                     OwnedOutput(backend));
  // The sum is linear in each of these, so every one times its gradient gives the same.
  const double total = Dot(y.tensor(), g);
  for (const double other : {Dot(conv.features, dx.tensor()), Dot(conv.filters, dw.tensor()),
                             Dot(conv.edge_scale, d_scale.tensor())}) {
    Expect(!(std::abs(other - total) > 0.01 * (1 + map.edges())), "The gradients are adjoint.");
  }
}

}  // namespace

void Fuzz(Backend& backend, Choices& choices) {
  const Array<double> points = AnyPositions(backend, choices);
  const Array<double> queries = choices.Below(3) ? AnyPositions(backend, choices) : points;
  const bool is_batch = choices.Below(3) == 0;
  Array<int64_t> splits[2];
  if (is_batch) {
    splits[0] = backend.Upload(choices.RowSplits(points.size() / 3));
    std::vector<int64_t> others(splits[0].begin(), splits[0].end());
    for (int64_t& each : others) each = std::min(each, queries.size() / 3);
    if (!others.empty()) others.back() = queries.size() / 3;
    splits[1] = backend.Upload(others);
  }
  const PointSearch search{InputOf(points, {points.size() / 3, 3}),
                           InputOf(queries, {queries.size() / 3, 3}),
                           InputOf(splits[0], {splits[0].size()}),
                           InputOf(splits[1], {splits[1].size()}),
                           Metric(choices.Below(3)),
                           choices.Below(2) == 0,
                           choices.Below(2) == 0};
  if (choices.Below(4) == 0) return Sample(backend, choices, search.points, search.point_splits);
  const OwnedOutput index(backend), row_splits(backend), distances(backend);
  const int64_t k = choices.Below(2) ? 0 : choices.Number<int64_t>(200);
  const bool is_fixed = k || choices.Below(2);
  const auto radii = backend.Upload(choices.Numbers<double>(is_fixed ? 1 : queries.size() / 3, 3));
  if (k) {
    SearchNearest(backend, search, k, {index, row_splits, distances});
  } else {
    const Radii given{InputOf(radii, is_fixed ? Shape{} : Shape{radii.size()}), is_fixed,
                      !is_fixed};
    SearchRadius(backend, search, given, {index, row_splits, distances});
  }
  if (is_fixed && !is_batch) {
    CompareWithBruteForce(search, k, radii[0], ValuesOf<int32_t>(index),
                          ValuesOf<int64_t>(row_splits));
  }
  const auto map = MakeListMap(backend, index.tensor(), row_splits.tensor(), points.size() / 3);
  if (map->edges() < 300) Convolve(backend, choices, *map, search);
}

}  // namespace tfsc::testing
