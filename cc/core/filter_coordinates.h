// From positions to coordinates in a filter, and the gradient of that, for any back end.
#pragma once

#include <cmath>

#include "cc/core/anywhere.h"
#include "cc/core/backend.h"
#include "cc/core/error.h"

namespace tfsc {
namespace placing {

// A value with its derivatives by three others. The mapping is written once, for both kinds.
struct Dual {
  TFSC_ANYWHERE Dual(double value = 0) : value(value), by{0, 0, 0} {}

  double value, by[3];
};

TFSC_ANYWHERE inline Dual Chain(double value, const Dual& a, double by_a, const Dual& b = {},
                                double by_b = 0) {
  Dual result(value);
  for (int d = 0; d < 3; ++d) result.by[d] = a.by[d] * by_a + b.by[d] * by_b;
  return result;
}

TFSC_ANYWHERE inline Dual operator+(const Dual& a, const Dual& b) {
  return Chain(a.value + b.value, a, 1, b, 1);
}
TFSC_ANYWHERE inline Dual operator*(const Dual& a, const Dual& b) {
  return Chain(a.value * b.value, a, b.value, b, a.value);
}
TFSC_ANYWHERE inline Dual operator/(const Dual& a, const Dual& b) {
  return Chain(a.value / b.value, a, 1 / b.value, b, -a.value / b.value / b.value);
}

TFSC_ANYWHERE inline double ValueOf(double x) { return x; }
TFSC_ANYWHERE inline double ValueOf(const Dual& x) { return x.value; }
TFSC_ANYWHERE inline double Root(double x) { return sqrt(x); }
TFSC_ANYWHERE inline Dual Root(const Dual& x) {
  return Chain(sqrt(x.value), x, 0.5 / sqrt(x.value));
}
TFSC_ANYWHERE inline double Arctangent(double x) { return atan(x); }
TFSC_ANYWHERE inline Dual Arctangent(const Dual& x) {
  return Chain(atan(x.value), x, 1 / (1 + x.value * x.value));
}

template <class N>
TFSC_ANYWHERE double SignOf(const N& x) {
  return copysign(1.0, ValueOf(x));
}

template <class N>
TFSC_ANYWHERE N Greater(const N& a, const N& b) {
  return ValueOf(a) > ValueOf(b) ? a : b;
}

// In place, from the unit ball to the cube around it. docs/points.md has the formulas.
template <class N>
TFSC_ANYWHERE void BallToCube(Mapping mapping, N* v) {
  const N flat = v[0] * v[0] + v[1] * v[1], square = flat + v[2] * v[2];
  // At the centre, where there is no derivative, that of the identity is taken.
  if (mapping == Mapping::kIdentity || !(ValueOf(square) > 1e-200)) return;
  const N length = Root(square), height = v[2] * SignOf(v[2]);
  if (mapping == Mapping::kRadial) {
    const N stretch = length / Greater(Greater(v[0] * SignOf(v[0]), v[1] * SignOf(v[1])), height);
    for (int d = 0; d < 3; ++d) v[d] = v[d] * stretch;
    return;
  }
  // First to a cylinder, and then each of its discs to a square.
  const bool on_cap = 1.25 * ValueOf(v[2]) * ValueOf(v[2]) > ValueOf(flat);
  const N radius = on_cap ? Root(flat * length * 3 / (length + height)) : length;
  v[2] = on_cap ? length * SignOf(v[2]) : v[2] * 1.5;
  if (ValueOf(radius) < 1e-6) {
    v[0] = v[1] = N(0);
    return;
  }
  const bool x_leads = fabs(ValueOf(v[0])) >= fabs(ValueOf(v[1]));
  const N lead = x_leads ? v[0] : v[1], edge = radius * SignOf(lead);
  const N along = edge * Arctangent((x_leads ? v[1] : v[0]) / lead) * (4 / M_PI);
  v[0] = x_leads ? edge : along;
  v[1] = x_leads ? along : edge;
}

struct Pairs : Placement {
  explicit Pairs(const Placement& job)
      : Placement(job), splits(job.lists->row_splits.data()), index(job.lists->index.data()) {}

  TFSC_ANYWHERE double Extent(int64_t owner, int d) const {
    return extents[(extent_rows > 1 ? owner : 0) * extent_columns + (extent_columns > 1 ? d : 0)];
  }

  // What turns the input's position minus the output's into a place in the unit ball.
  TFSC_ANYWHERE void Factors(int64_t owner, double* factors) const {
    for (int d = 0; d < 3; ++d) factors[d] = (transposed ? -2 : 2) / Extent(owner, d);
  }

  TFSC_ANYWHERE double Difference(int64_t input, int64_t output, int d) const {
    return input_positions[3 * input + d] - output_positions[3 * output + d];
  }

  // Of the cube, in filter elements.
  TFSC_ANYWHERE double HalfSide(int d) const { return (grid.size[d] - align_corners) / 2.0; }

  const int64_t* splits;
  const int32_t* index;
};

template <class T, class Device>
void WriteCoordinates(Device& device, const Placement& job, T* coordinates) {
  ForEach(device, job.lists->outputs(), [=, pairs = Pairs(job)] TFSC_ON_DEVICE(int64_t output) {
    const bool varies = pairs.transposed && pairs.extent_rows > 1;
    double factors[3] = {}, middle[3];
    if (pairs.splits[output] == pairs.splits[output + 1]) return;
    if (!varies) pairs.Factors(output, factors);
    for (int d = 0; d < 3; ++d) {
      middle[d] = (pairs.grid.size[d] - 1) / 2.0 + (pairs.align_corners ? 0 : pairs.offset[d]);
    }
    for (int64_t e = pairs.splits[output]; e < pairs.splits[output + 1]; ++e) {
      if (varies) pairs.Factors(pairs.index[e], factors);
      double v[3];
      for (int d = 0; d < 3; ++d) v[d] = pairs.Difference(pairs.index[e], output, d) * factors[d];
      BallToCube(pairs.mapping, v);
      for (int d = 0; d < 3; ++d) coordinates[3 * e + d] = v[d] * pairs.HalfSide(d) + middle[d];
    }
  });
}

// Sums each edge's gradient by its difference of positions, over the rows of `lists`.
template <class Device>
void SumToPoints(Device& device, const Placement& job, const Lists& lists, bool are_inputs,
                 const double* of_edges, double* positions, double* extents) {
  const int64_t* const splits = lists.row_splits.data();
  const int32_t *const others = lists.index.data(), *const edges = lists.edge.data();
  ForEach(device, lists.outputs(), [=, pairs = Pairs(job)] TFSC_ON_DEVICE(int64_t row) {
    for (int d = 0; d < 3; ++d) {
      double sum = 0, moment = 0;
      for (int64_t e = splits[row]; e < splits[row + 1]; ++e) {
        const double gradient = of_edges[3 * (edges ? edges[e] : e) + d];
        sum += gradient;
        moment += gradient * (are_inputs ? pairs.Difference(row, others[e], d)
                                         : pairs.Difference(others[e], row, d));
      }
      positions[3 * row + d] = are_inputs ? sum : -sum;
      if (are_inputs == pairs.transposed) extents[3 * row + d] = -moment / pairs.Extent(row, d);
    }
  });
}

template <class T, class Device>
void PlaceBackward(Device& device, const Placement& job, const PlacementGradient& gradient) {
  const Array<double> by_difference(device, 3 * job.lists->index.size());
  const T* const upstream = static_cast<const T*>(gradient.coordinates);
  double* const to = by_difference.data();
  ForEach(device, job.lists->outputs(), [=, pairs = Pairs(job)] TFSC_ON_DEVICE(int64_t output) {
    for (int64_t e = pairs.splits[output]; e < pairs.splits[output + 1]; ++e) {
      double factors[3];
      pairs.Factors(pairs.transposed ? pairs.index[e] : output, factors);
      Dual v[3], total;
      for (int d = 0; d < 3; ++d) {
        v[d].value = pairs.Difference(pairs.index[e], output, d) * factors[d];
        v[d].by[d] = factors[d];
      }
      BallToCube(pairs.mapping, v);
      for (int d = 0; d < 3; ++d) total = total + v[d] * (pairs.HalfSide(d) * upstream[3 * e + d]);
      for (int d = 0; d < 3; ++d) to[3 * e + d] = total.by[d];
    }
  });
  SumToPoints(device, job, *job.lists, false, to, gradient.output_positions, gradient.extents);
  SumToPoints(device, job, *gradient.inverted, true, to, gradient.input_positions,
              gradient.extents);
}

template <class Device>
void RequireFinite(Device& device, const double* values, int64_t count, int64_t columns,
                   bool positive, const char* name) {
  const int64_t fault = FindFirst(device, count, [=] TFSC_ON_DEVICE(int64_t i) {
    return values[i] - values[i] != 0 || (positive && values[i] <= 0);
  });
  if (fault < 0) return;
  Fail(name, ": must be ", positive ? "positive and " : "", "finite, but row ", fault / columns,
       " has ", device.Download(values + fault, 1)[0], ".");
}

}  // namespace placing

template <class Device>
void PlacePairsOn(Device& device, const Placement& job, void* coordinates) {
  using namespace placing;
  RequireFinite(device, job.input_positions, 3 * job.lists->inputs, 3, false, "inp_positions");
  RequireFinite(device, job.output_positions, 3 * job.lists->outputs(), 3, false, "out_positions");
  RequireFinite(device, job.extents, job.extent_rows * job.extent_columns, job.extent_columns, true,
                "extents");
  if (!job.align_corners) RequireFinite(device, job.offset, 3, 1, false, "offset");
  job.type == FloatType::kFloat64 ? WriteCoordinates(device, job, static_cast<double*>(coordinates))
                                  : WriteCoordinates(device, job, static_cast<float*>(coordinates));
}

template <class Device>
void PlacePairsBackwardOn(Device& device, const Placement& job, const PlacementGradient& gradient) {
  job.type == FloatType::kFloat64 ? placing::PlaceBackward<double>(device, job, gradient)
                                  : placing::PlaceBackward<float>(device, job, gradient);
}

}  // namespace tfsc
