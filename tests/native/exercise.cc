#include "tests/native/exercise.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace tfsc::testing {
namespace {

double Dot(const Array<float>& a, const Array<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Calls body(output, input, element, edge).
template <class Body>
void ForPairs(const Lists& lists, const Body& body) {
  for (int64_t row = 0; row < lists.outputs(); ++row) {
    for (int64_t e = lists.row_splits[row]; e < lists.row_splits[row + 1]; ++e) {
      body(row, lists.index[e], lists.element.empty() ? 0 : lists.element[e],
           lists.edge.empty() ? e : lists.edge[e]);
    }
  }
}

// The output and the three gradients are each a derivative of the same sum.
void ExerciseConvolution(Backend& backend, Map& map, int64_t depth, int64_t columns) {
  const auto x = Pattern(backend, map.inputs(false) * depth, 1);
  const auto g = Pattern(backend, map.outputs(false) * columns, 2);
  const auto w = Pattern(backend, map.kernel_volume() * depth * columns, 3);
  const auto scale = Pattern(backend, map.edges(), 4);
  double total = 0;
  ForPairs(map.GetLists(backend, false), [&](int64_t o, int64_t i, int64_t k, int64_t edge) {
    for (int64_t d = 0; d < depth; ++d) {
      const float factor = x[i * depth + d] * (scale.empty() ? 1 : scale[edge]);
      if (factor == 0) continue;
      const float *weights = &w[(k * depth + d) * columns], *row = &g[o * columns];
      total += factor * std::inner_product(row, row + columns, weights, 0.0);
    }
  });

  const auto job = [&](bool reverse) {
    Convolution conv = map.StartConvolution(backend, reverse);
    conv.in_channels = reverse ? columns : depth;
    conv.out_channels = reverse ? depth : columns;
    conv.features = (reverse ? g : x).data();
    conv.filter = w.data();
    conv.transpose_filter = reverse;
    conv.edge_scale = scale.data();
    return conv;
  };
  const Array<float> y(backend, g.size()), dx(backend, x.size());
  const Array<float> dw(backend, w.size()), de(backend, scale.size());
  backend.Convolve(job(false), y.data());
  backend.Convolve(job(true), dx.data());
  backend.FilterGradient(job(false), g.data(), dw.data());
  Expect(Dot(y, g) == total, "The output is right.");
  Expect(Dot(dx, x) == total, "The input gradient is right.");
  Expect(Dot(dw, w) == total, "The filter gradient is right.");
  if (scale.empty()) return;
  backend.EdgeScaleGradient(job(false), g.data(), map.edges(), de.data());
  Expect(Dot(de, scale) == total, "The edge gradient is right.");
}

// Each row's largest value is its highest level, so quantizing changes nothing.
void ExerciseIntegers(Backend& backend, Map& map, int64_t depth, int64_t columns) {
  const auto x = Pattern(backend, map.inputs(false) * depth, 1);
  for (int64_t i = 0; i < x.size(); ++i) {
    const bool is_signed = i / depth % 2;
    x[i] = i % depth == 0 ? (is_signed ? -127 : 255) : is_signed ? x[i] : std::abs(x[i]);
  }
  const auto w = Pattern(backend, map.kernel_volume() * depth * columns, 3);
  const std::vector<int8_t> levels(w.begin(), w.end());
  const std::vector<float> ones(columns, 1);
  Convolution conv = map.StartConvolution(backend, false);
  conv.in_channels = depth;
  conv.out_channels = columns;
  conv.features = x.data();
  conv.filter = w.data();
  const Array<float> wanted(backend, map.outputs(false) * columns), found(backend, wanted.size());
  backend.Convolve(conv, wanted.data());
  conv.filter = levels.data();
  conv.filter_scale = ones.data();
  backend.Convolve(conv, found.data());
  Expect(std::equal(found.begin(), found.end(), wanted.begin()), "int8 gives what float does.");
}

void ExerciseReduction(Backend& backend, Map& map, bool reverse, int64_t channels) {
  const auto x = Pattern(backend, map.inputs(reverse) * channels, 5);
  const auto g = Pattern(backend, map.outputs(reverse) * channels, 6);
  Reduction job{&map.GetLists(backend, reverse), FloatType::kFloat32, channels, x.data()};
  double total = 0;
  ForPairs(*job.lists, [&](int64_t o, int64_t i, int64_t, int64_t) {
    for (int64_t c = 0; c < channels; ++c) total += x[i * channels + c] * g[o * channels + c];
  });
  const Array<float> y(backend, g.size()), dx(backend, x.size()), dots(backend, map.edges());
  backend.Reduce(job, y.data());
  Expect(Dot(y, g) == total, "The sums are right.");
  if (map.edges() > 0) {
    backend.EdgeDots(job, g.data(), map.edges(), dots.data());
    Expect(std::accumulate(dots.begin(), dots.end(), 0.0) == total, "The edges' dots are right.");
  }
  job.reducer = Reducer::kMax;
  backend.Reduce(job, y.data());
  backend.RouteByMax(job, &map.GetLists(backend, !reverse), g.data(), dx.data());
  Expect(Dot(y, g) == Dot(dx, x), "The maximum's gradient goes to the winners.");
}

}  // namespace

void Expect(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "Not so: %s\n", claim);
  std::abort();
}

Array<float> Pattern(Allocator& allocator, int64_t size, int seed) {
  const Array<float> values(allocator, size);
  uint32_t state = seed;
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = state >> 31 ? 0 : int(state >> 28) - 3;
  }
  return values;
}

void ExerciseMap(Backend& backend, Map& map, int64_t in_channels, int64_t out_channels) {
  ExerciseConvolution(backend, map, in_channels, out_channels);
  ExerciseIntegers(backend, map, in_channels, out_channels);
  for (const bool reverse : {false, true}) ExerciseReduction(backend, map, reverse, in_channels);
}

}  // namespace tfsc::testing
