// Continuous convolution: where each pair lies in the filter, and the sum over the pairs.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

// Each edge must be one entry, or some results would never be written.
const Lists& NumberedLists(Backend& backend, Map& map, bool reverse) {
  const Lists& lists = map.GetLists(backend, false);
  Require(lists.edge.empty() && lists.index.size() == map.edges(),
          "map: must have been made of neighbour lists.");
  return map.GetLists(backend, reverse);
}

FilterGrid GridOf(const Shape& filter_shape) {
  int64_t volume = 1;
  for (int d = 0; d < 3 && filter_shape.size() == 5; ++d) {
    volume *= std::clamp<int64_t>(filter_shape[d], 0, kMaxKernelVolume + 1);
  }
  if (filter_shape.size() != 5 || volume < 1 || volume > kMaxKernelVolume || filter_shape[3] < 1 ||
      filter_shape[4] < 1) {
    Fail(
        "filters: expected shape [depth, height, width, input channels, output channels] with 1 "
        "to ",
        kMaxKernelVolume, " elements and no axis empty, but got ", FormatShape(filter_shape), ".");
  }
  return {{int32_t(filter_shape[2]), int32_t(filter_shape[1]), int32_t(filter_shape[0])}};
}

const double* PositionsOf(const Input& positions, int64_t rows, const char* things) {
  RequireType(positions, ElementType::kFloat64);
  RequirePositions(positions);
  Require(positions.shape[0] == rows, positions.name, ": has ", positions.shape[0],
          " rows, but there are ", rows, " ", things, ".");
  return static_cast<const double*>(positions.data);
}

Placement CheckedPlacement(Backend& backend, const PairPlaces& given, ElementType type) {
  Require(type == ElementType::kFloat32 || type == ElementType::kFloat64,
          "coordinates: expected float32 or float64, but got ", NameOf(type), ".");
  Placement job;
  job.lists = &NumberedLists(backend, given.map.On(backend), false);
  job.type = type == ElementType::kFloat64 ? FloatType::kFloat64 : FloatType::kFloat32;
  job.input_positions = PositionsOf(given.input_positions, job.lists->inputs, "rows of features");
  job.output_positions =
      PositionsOf(given.output_positions, job.lists->outputs(), "rows in neighbors_row_splits");
  const int64_t owners = given.transposed ? job.lists->inputs : job.lists->outputs();
  const Shape& shape = given.extents.shape;
  RequireType(given.extents, ElementType::kFloat64);
  if (shape.size() != 2 || (shape[0] != 1 && shape[0] != owners) ||
      (shape[1] != 1 && shape[1] != 3)) {
    Fail(given.extents.name, ": expected shape [1 or ", owners, ", 1 or 3], with a row for each ",
         given.transposed ? "input" : "output", ", but got ", FormatShape(shape), ".");
  }
  job.extents = static_cast<const double*>(given.extents.data);
  job.extent_rows = shape[0];
  job.extent_columns = shape[1];
  RequireType(given.offset, ElementType::kFloat64);
  Require(given.offset.shape == Shape{3}, given.offset.name, ": expected shape [3], but got ",
          FormatShape(given.offset.shape), ".");
  job.offset = static_cast<const double*>(given.offset.data);
  job.grid = GridOf(given.filter_shape);
  job.mapping = given.mapping;
  job.align_corners = given.align_corners;
  job.transposed = given.transposed;
  return job;
}

void RequireCoordinates(const Input& coordinates, int64_t edges) {
  Require(coordinates.shape == Shape{edges, 3}, coordinates.name, ": expected shape [", edges,
          ",3], but got ", FormatShape(coordinates.shape), ".");
}

struct CheckedContinuous {
  CheckedContinuous(Backend& backend, const InterpolatedConvolution& given)
      : over(backend, given.over), x(given.features, over.inputs) {
    RequireType(given.features, x.wide);
    x.RequireWide(given.filters);
    x.RequireWide(given.coordinates);
    job.lists = &NumberedLists(backend, over.map, over.reverse);
    job.type = x.type;
    job.grid = GridOf(given.filters.shape);
    job.interpolation = given.interpolation;
    job.transpose_filter = over.reverse;
    job.in_channels = given.filters.shape[over.reverse ? 4 : 3];
    job.out_channels = given.filters.shape[over.reverse ? 3 : 4];
    Require(job.in_channels == x.channels, given.filters.name, ": has ", job.in_channels,
            " input channels, but the features have ", x.channels, ".");
    RequireCoordinates(given.coordinates, over.map.edges());
    job.coordinates = given.coordinates.data;
    job.edge_scale = x.OptionalVector(given.edge_scale, over.map.edges(), "neighbours");
    job.features = x.data;
    job.filter = given.filters.data;
  }

  const void* Upstream(const Input& gradient) const {
    return x.Alike(gradient, over.outputs, job.out_channels).data;
  }

  const LocalMap over;
  const Features x;
  ContinuousConvolution job;
};

}  // namespace

void PlacePairs(Backend& backend, const PairPlaces& given, ElementType type,
                const Output& coordinates) {
  const Placement job = CheckedPlacement(backend, given, type);
  backend.PlacePairs(job, coordinates.Allocate(type, {job.lists->index.size(), 3}));
}

void PlacePairsGradient(Backend& backend, const PairPlaces& given, const Input& upstream,
                        const Output& of_inputs, const Output& of_outputs,
                        const Output& of_extents) {
  const Placement job = CheckedPlacement(backend, given, upstream.type);
  RequireCoordinates(upstream, job.lists->index.size());
  const auto rows = [](const Output& output, int64_t count) {
    return static_cast<double*>(output.Allocate(ElementType::kFloat64, {count, 3}));
  };
  const int64_t inputs = job.lists->inputs, outputs = job.lists->outputs();
  backend.PlacePairsBackward(
      job, {&given.map.On(backend).GetLists(backend, true), upstream.data, rows(of_inputs, inputs),
            rows(of_outputs, outputs), rows(of_extents, given.transposed ? inputs : outputs)});
}

void ConvolveInterpolated(Backend& backend, const InterpolatedConvolution& given,
                          const Output& output) {
  const CheckedContinuous conv(backend, given);
  backend.ConvolveContinuously(
      conv.job, output.Allocate(conv.x.wide, {conv.over.outputs, conv.job.out_channels}));
}

void InterpolatedFilterGradient(Backend& backend, const InterpolatedConvolution& given,
                                const Input& output_gradient, const Output& filter_gradient) {
  Require(!given.over.reverse, "reverse: the filter's gradient needs the map as it is.");
  const CheckedContinuous conv(backend, given);
  const void* const upstream = conv.Upstream(output_gradient);
  backend.ContinuousFilterGradient(conv.job, upstream,
                                   filter_gradient.Allocate(conv.x.wide, given.filters.shape));
}

void InterpolatedEdgeGradients(Backend& backend, const InterpolatedConvolution& given,
                               const Input& output_gradient, const Output& of_scales,
                               const Output& of_coordinates) {
  const CheckedContinuous conv(backend, given);
  const void* const upstream = conv.Upstream(output_gradient);
  const int64_t edges = conv.over.map.edges();
  void* const scales = of_scales.Allocate(conv.x.wide, {edges});
  backend.ContinuousEdgeGradients(conv.job, upstream, scales,
                                  of_coordinates.Allocate(conv.x.wide, {edges, 3}));
}

}  // namespace tfsc::operations
