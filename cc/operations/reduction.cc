// Reductions over a map: pooling, gathering, interpolation and unions are all made of these.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

Reduction SumOver(Backend& backend, const LocalMap& over, const Features& x) {
  return {&over.map.GetLists(backend, over.reverse), x.type, x.channels, x.data};
}

const Lists* Inverted(Backend& backend, const LocalMap& over) {
  return &over.map.GetLists(backend, !over.reverse);
}

}  // namespace

void ReduceOver(Backend& backend, DirectedMap given, const Input& features, const Input& edge_scale,
                Reduce how, const Output& output) {
  const LocalMap over(backend, given);
  const Features x(features, over.inputs);
  const void* const scale = x.OptionalVector(edge_scale, over.map.edges(), "edges");
  Require(!scale || how == Reduce::kSum, edge_scale.name, ": only a sum can be weighted.");
  if (over.map.is_identity()) return output.Repeat(backend, features);
  Reduction job = SumOver(backend, over, x);
  job.edge_scale = scale;
  if (how == Reduce::kMean) job.reducer = Reducer::kMean;
  if (how == Reduce::kMax) job.reducer = Reducer::kMax;
  if (how == Reduce::kShare) job.readers = Inverted(backend, over);
  backend.Reduce(job, output.Allocate(x.stored, {over.outputs, x.channels}));
}

void EdgeDots(Backend& backend, DirectedMap given, const Input& features,
              const Input& output_gradient, const Output& dots) {
  const LocalMap over(backend, given);
  const Features x(features, over.inputs);
  const Features g = x.Alike(output_gradient, over.outputs, x.channels);
  const int64_t edges = over.map.edges();
  void* const to = dots.Allocate(x.wide, {edges});
  if (edges > 0) backend.EdgeDots(SumOver(backend, over, x), g.data, edges, to);
}

void RouteByMax(Backend& backend, DirectedMap given, const Input& features, const Input& values,
                bool adjoint, const Output& output) {
  const LocalMap over(backend, given);
  const Features x(features, over.inputs);
  const Features routed = x.Alike(values, adjoint ? over.outputs : over.inputs, x.channels);
  const Lists* const inverted = adjoint ? Inverted(backend, over) : nullptr;
  backend.RouteByMax(SumOver(backend, over, x), inverted, routed.data,
                     output.Allocate(x.stored, {adjoint ? over.inputs : over.outputs, x.channels}));
}

void CombineSums(Backend& backend, const std::vector<Map*>& maps,
                 const std::vector<Input>& features, Combine how, const Output& output) {
  Require(!maps.empty() && maps.size() == features.size(),
          "maps: expected one for each operand, and at least one.");
  const int64_t rows = maps[0]->outputs(false);
  std::vector<Term> terms;
  int64_t channels = 0;
  for (size_t i = 0; i < features.size(); ++i) {
    const LocalMap over(backend, {*maps[i]});
    RequireType(features[i], features[0].type);
    const Features x(features[i]);
    Require(over.outputs == rows, "maps: all must have the same number of outputs.");
    Require(x.rows == over.inputs, features[i].name, ": operand ", i, " has ", x.rows,
            " rows, but ", over.inputs, " voxels.");
    const int64_t first = how == Combine::kConcatenate ? channels : 0;
    Require(first > 0 || i == 0 || x.channels == channels, features[i].name, ": operand ", i,
            " has ", x.channels, " channels, but operand 0 has ", channels, ".");
    terms.push_back({SumOver(backend, over, x), first, how == Combine::kSubtract && i > 0});
    channels = first + x.channels;
  }
  backend.Combine(terms, channels, output.Allocate(features[0].type, {rows, channels}));
}

void SumColumns(Backend& backend, const Input& features, const Output& sums) {
  const Features x(features);
  backend.ColumnSums(x.type, x.data, x.rows, x.channels, sums.Allocate(x.wide, {x.channels}));
}

}  // namespace tfsc::operations
