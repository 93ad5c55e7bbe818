// Convolution over a map, and its gradients.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

// Everything but the filter and the output channels is checked on construction.
struct CheckedConvolution {
  CheckedConvolution(Backend& backend, const MapConvolution& given)
      : over(backend, given.over), x(given.features, over.inputs) {
    Require(given.groups >= 1, "groups: must be at least 1, but is ", given.groups, ".");
    job = over.map.StartConvolution(backend, over.reverse);
    job.type = x.type;
    job.in_channels = x.channels;
    job.groups = given.groups;
    job.features = x.data;
    job.input_scale = x.OptionalVector(given.input_scale, x.rows, "input rows");
    job.edge_scale = x.OptionalVector(given.edge_scale, over.map.edges(), "edges");
    job.output_scale = x.OptionalVector(given.output_scale, over.outputs, "output rows");
    job.scratch_bytes = given.scratch_bytes;
  }

  void SetOutputChannels(int64_t channels) {
    job.out_channels = channels;
    Require(x.channels % job.groups == 0 && channels % job.groups == 0, "groups: is ", job.groups,
            ", which must divide both the ", x.channels, " input and the ", channels,
            " output channels.");
  }

  void SetFilter(const Filter& filter) {
    const Input& weights = filter.weights;
    filter.scale ? RequireType(weights, ElementType::kInt8) : x.RequireWide(weights);
    Require(x.channels % job.groups == 0, "groups: is ", job.groups, ", which must divide the ",
            x.channels, " input channels.");
    const int in_axis = filter.transposed ? 2 : 1, out_axis = filter.transposed ? 1 : 2;
    const int64_t depth = filter.transposed ? x.channels : x.channels / job.groups;
    if (weights.rank() != 3 || weights.shape[0] != job.kernel_volume ||
        weights.shape[in_axis] != depth || weights.shape[out_axis] == 0) {
      Fail(weights.name, ": expected shape [offsets, input channels / groups, filters], here with ",
           job.kernel_volume, " and ", depth, " first, but got ", FormatShape(weights.shape), ".");
    }
    job.filter = weights.data;
    job.transpose_filter = filter.transposed;
    SetOutputChannels(weights.shape[out_axis] * (filter.transposed ? job.groups : 1));
    if (!filter.scale) return;
    Require(
        job.groups == 1 && !filter.transposed && !job.edge_scale && x.type != FloatType::kFloat64,
        weights.name, ": can be int8 only without groups, edge scales or float64.");
    Require(x.channels <= kMaxQuantizedChannels, weights.name, ": ", x.channels,
            " channels exceed the limit of ", kMaxQuantizedChannels, " for int8.");
    job.filter_scale = x.Vector(*filter.scale, job.out_channels, "output channels");
  }

  void SetBias(const Input& bias, bool relu) {
    job.bias = x.OptionalVector(bias, job.out_channels, "output channels");
    job.relu = relu;
  }

  const LocalMap over;
  const Features x;
  Convolution job;
};

}  // namespace

void Convolve(Backend& backend, const MapConvolution& given, const Filter& filter,
              const Epilogue& epilogue, const Output& output) {
  CheckedConvolution conv(backend, given);
  conv.SetFilter(filter);
  const int64_t rows = conv.over.outputs, channels = conv.job.out_channels;
  conv.SetBias(epilogue.bias, epilogue.relu);
  const BatchNorm* const norm = epilogue.normalization ? &*epilogue.normalization : nullptr;
  const Normalization then = CheckNormalization(conv.x, rows, channels, norm, epilogue.ending);
  if (norm || epilogue.ending.residual || epilogue.ending.relu) conv.job.then = &then;
  backend.Convolve(conv.job, output.Allocate(conv.x.stored, {rows, channels}));
}

void ConvolveWithMoments(Backend& backend, const MapConvolution& given, const Filter& filter,
                         const Input& bias, bool relu, const Input& given_mean,
                         const Input& given_variance, const Output& output, const Output& mean,
                         const Output& variance) {
  CheckedConvolution conv(backend, given);
  conv.SetFilter(filter);
  conv.SetBias(bias, relu);
  const int64_t rows = conv.over.outputs, channels = conv.job.out_channels;
  conv.x.Vector(given_mean, channels, "channels");
  conv.x.Vector(given_variance, channels, "channels");
  void* const to = output.Allocate(conv.x.stored, {rows, channels});
  if (rows == 0) {
    mean.Repeat(backend, given_mean);
    return variance.Repeat(backend, given_variance);
  }
  backend.ConvolveWithMoments(conv.job, rows, to, mean.Allocate(conv.x.wide, {channels}),
                              variance.Allocate(conv.x.wide, {channels}));
}

void FilterGradient(Backend& backend, const MapConvolution& given, const Input& output_gradient,
                    const Output& filter_gradient) {
  CheckedConvolution conv(backend, given);
  const Features g = conv.x.Alike(output_gradient, conv.over.outputs);
  conv.SetOutputChannels(g.channels);
  const Shape shape{conv.job.kernel_volume, conv.x.channels / given.groups, g.channels};
  backend.FilterGradient(conv.job, g.data, filter_gradient.Allocate(conv.x.wide, shape));
}

void EdgeScaleGradient(Backend& backend, const MapConvolution& given, const Filter& filter,
                       const Input& output_gradient, const Output& edge_gradient) {
  Require(!filter.scale, filter.weights.name, ": has no gradients, since it is int8.");
  CheckedConvolution conv(backend, given);
  conv.SetFilter(filter);
  const Features g = conv.x.Alike(output_gradient, conv.over.outputs, conv.job.out_channels);
  if (!conv.job.edge_scale) return edge_gradient.Repeat(backend, given.edge_scale);
  const int64_t edges = conv.over.map.edges();
  backend.EdgeScaleGradient(conv.job, g.data, edges, edge_gradient.Allocate(conv.x.wide, {edges}));
}

}  // namespace tfsc::operations
