// All that a front end calls: whole operations, on whichever back end it gives them.
//
// Each checks its own arguments, and throws std::invalid_argument with a message that starts with
// the name of the one at fault. Tensors lie in the back end's memory. Managers, maps and the other
// handles may come from any device: one that was made elsewhere is copied on first use.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "cc/core/continuous.h"
#include "cc/core/limits.h"
#include "cc/core/search.h"
#include "cc/operations/tensor.h"

namespace tfsc {
class Manager;
class Map;
class PointCloud;
class Segments;
}  // namespace tfsc

namespace tfsc::operations {

using Stride = std::vector<int32_t>;   // one for each spatial axis
using Offsets = std::vector<int64_t>;  // [K, D], row-major

// Sets of voxels. Coordinates are [N, 1 + D] integers, with the batch index first.

// A manager rooted at `coordinates`, and the root row that each given row became. A batch size of
// -1 means the largest batch index plus one.
std::shared_ptr<Manager> MakeManager(Backend& backend, const Input& coordinates,
                                     const Stride& stride, int64_t batch_size,
                                     bool merge_duplicates, const Output& rows);
// Another manager with the same root, which is not sorted again.
std::shared_ptr<Manager> WithoutMemo(Backend& backend, Manager& manager);
int64_t BatchSize(const Manager& manager);
// These two make the manager's set at `stride`, if it has none there yet.
int64_t CountVoxels(Backend& backend, Manager& manager, const Stride& stride);
void GetCoordinates(Backend& backend, Manager& manager, const Stride& stride,
                    const Output& coordinates);
// The distinct floor(c / stride) * stride, sorted, the row of each c in them, and their manager.
std::shared_ptr<Manager> MergeCells(Backend& backend, const Input& coordinates,
                                    const Stride& stride, const Output& voxels, const Output& rows);
// The row of each of `coordinates`, or -1.
void FindRows(Backend& backend, Manager& manager, const Stride& stride, const Input& coordinates,
              const Output& rows);
// For each row at `in_stride`, the row at `out_stride` whose cell holds it.
void FindParentRows(Backend& backend, Manager& manager, const Stride& in_stride,
                    const Stride& out_stride, const Output& rows);
// A manager rooted at each multiple of `out_stride` among c + offset * (the finer stride). A shape
// that is not empty keeps the cells from 0 up to it.
std::shared_ptr<Manager> Expand(Backend& backend, Manager& manager, const Stride& in_stride,
                                const Stride& out_stride, const Offsets& offsets,
                                const Shape& shape);
// The first manager whose voxels at `stride` contain all the others', or else a new one.
std::shared_ptr<Manager> Unite(Backend& backend, const std::vector<Manager*>& managers,
                               const Stride& stride);

// Point clouds.

// `positions` is float64 [N, D], for the D sizes of a voxel. Without a batch index they are one
// item.
std::shared_ptr<PointCloud> MakePointCloud(Backend& backend, const Input& positions,
                                           const std::optional<Input>& batch_index,
                                           const std::vector<double>& voxel_size);
std::shared_ptr<Manager> VoxelsOf(const PointCloud& cloud);
// The root row of the voxel that holds each point.
void GetVoxelRows(Backend& backend, PointCloud& cloud, const Output& rows);
// [N, 2^D]: each point's multilinear weights on the corners of its cell, in float32 or float64.
// `positions` is what a front end's gradient flows to, if it has gradients. Only its shape is read.
void GetCornerWeights(Backend& backend, PointCloud& cloud, const Stride& stride,
                      const std::optional<Input>& positions, ElementType type,
                      const Output& weights);

// Maps, which say which input rows each output row reads.

// The pairs with in[i] = out[o] + offsets[k] * (the finer stride).
std::shared_ptr<Map> MakeKernelMap(Backend& backend, Manager& in, const Stride& in_stride,
                                   Manager& out, const Stride& out_stride, const Offsets& offsets);
// Puts one manager's rows in another's order. Their voxels must be the same.
std::shared_ptr<Map> MakeAlignment(Backend& backend, Manager& in, Manager& out,
                                   const Stride& stride);
// Each voxel reads the row of its batch item.
std::shared_ptr<Map> MakeBatchMap(Backend& backend, Manager& manager, const Stride& stride);
// Output row o reads row `rows[o]` of `inputs` rows, or none where that is -1.
std::shared_ptr<Map> MakeGatherMap(Backend& backend, const Input& rows, int64_t inputs);
// The same for all the rows in `table[o]`. Each cell of the table is an edge.
std::shared_ptr<Map> MakeTableMap(Backend& backend, const Input& table, int64_t inputs);
// Each row reads itself.
std::shared_ptr<Map> MakeIdentityMap(Backend& backend, int64_t rows);
// Output row o reads the entries of `index` in its range of `row_splits`.
std::shared_ptr<Map> MakeListMap(Backend& backend, const Input& index, const Input& row_splits,
                                 int64_t inputs);
// Each point reads the voxel that holds it or, if `linear`, the 2^D at its cell's corners.
std::shared_ptr<Map> MakePointMap(Backend& backend, PointCloud& cloud, Manager& voxels,
                                  const Stride& stride, bool linear);

// A map as it is or, with `reverse`, with inputs and outputs exchanged.
struct DirectedMap {
  Map& map;
  bool reverse = false;
};

// As neighbour lists. `element` is empty where the map has no kernel.
void GetLists(Backend& backend, DirectedMap over, const Output& index, const Output& element,
              const Output& row_splits);
// Builds now what a convolution, or else a reduction, will need of the map.
void Prebuild(Backend& backend, DirectedMap over, bool for_convolution);

// Arithmetic. Features are [rows, channels] of any float type. Filters, scales and statistics have
// the "wide" type: float64 with float64 features, and float32 with the rest. A scale or bias
// without values is not applied.

// (x - mean) / sqrt(variance + epsilon) * gamma + beta
struct BatchNorm {
  Input gamma, mean, variance, beta;
  double epsilon;
};

// The last steps of an operation, in this order.
struct Ending {
  std::optional<Input> residual;
  bool relu = false;
};

// With g as the output's gradient, the three operations below are the derivatives of
//
//   sum over pairs e = (i, o, k) of  output_scale[o] edge_scale[e] input_scale[i] x[i] W[k] g[o]
//
// by g (or, in reverse, by x), by W and by the edge scales.
struct MapConvolution {
  DirectedMap over;
  Input features;
  Input input_scale{}, edge_scale{}, output_scale{};
  int64_t groups = 1;
  int64_t scratch_bytes = std::numeric_limits<int64_t>::max();
};

struct Filter {
  Input weights;            // [K, in / groups, out]
  bool transposed = false;  // then [K, out / groups, in]
  // With this, the weights are int8, and this is a float32 for each output channel. The CPU then
  // quantizes each row of features too. It is only for Convolve, in its plain form.
  std::optional<Input> scale{};
};

// What follows the sum, in this order. The bits are those of separate operations.
struct Epilogue {
  Input bias{};
  bool relu = false;
  std::optional<BatchNorm> normalization{};
  Ending ending{};
};

void Convolve(Backend& backend, const MapConvolution& conv, const Filter& filter,
              const Epilogue& epilogue, const Output& output);
// Also gives the statistics that Normalize would use in training, which saves a GPU a pass. The
// given ones stand in if there are no rows.
void ConvolveWithMoments(Backend& backend, const MapConvolution& conv, const Filter& filter,
                         const Input& bias, bool relu, const Input& given_mean,
                         const Input& given_variance, const Output& output, const Output& mean,
                         const Output& variance);
void FilterGradient(Backend& backend, const MapConvolution& conv, const Input& output_gradient,
                    const Output& filter_gradient);
// It has no values if the edge scale has none.
void EdgeScaleGradient(Backend& backend, const MapConvolution& conv, const Filter& filter,
                       const Input& output_gradient, const Output& edge_gradient);

// kShare is the adjoint of kMean: a sum in which each input is split among its readers.
enum class Reduce { kSum, kMean, kShare, kMax };
enum class Combine { kAdd, kSubtract, kConcatenate };

// output[o] = reduce(edge_scale[e] * features[i]) over the map's pairs e = (i, o); 0 without any.
void ReduceOver(Backend& backend, DirectedMap over, const Input& features, const Input& edge_scale,
                Reduce how, const Output& output);
// features[i] . output_gradient[o] for each of the map's edges: the gradient of a sum's scales.
void EdgeDots(Backend& backend, DirectedMap over, const Input& features,
              const Input& output_gradient, const Output& dots);
// For each output row and channel, takes `values` from the first pair with the largest of
// `features`. With `adjoint`, `values` are output rows and go back to those pairs' input rows.
void RouteByMax(Backend& backend, DirectedMap over, const Input& features, const Input& values,
                bool adjoint, const Output& output);
// The sums of each of `features` over its own map, in one pass. kSubtract negates all but the
// first.
void CombineSums(Backend& backend, const std::vector<Map*>& maps,
                 const std::vector<Input>& features, Combine how, const Output& output);
void SumColumns(Backend& backend, const Input& features, const Output& sums);

// In training it uses the rows' own statistics, with the biased variance, unless there are no rows.
void Normalize(Backend& backend, const Input& features, const BatchNorm& norm, bool training,
               const Ending& ending, const Output& output, const Output& used_mean,
               const Output& used_variance);
// `norm` has the statistics that Normalize used.
void NormalizeGradient(Backend& backend, const Input& features, const BatchNorm& norm,
                       bool training, bool relu, const Input& output_gradient,
                       const Output& features_gradient, const Output& gamma_gradient,
                       const Output& beta_gradient);
void Add(Backend& backend, const Input& features, const Input& residual, const Output& output);

// Normalises each row by its own mean and variance.
void NormalizeLayer(Backend& backend, const Input& features, const Input& gamma, const Input& beta,
                    double epsilon, const Output& output);
void NormalizeLayerGradient(Backend& backend, const Input& features, const Input& gamma,
                            double epsilon, const Input& output_gradient,
                            const Output& features_gradient, const Output& gamma_gradient,
                            const Output& beta_gradient);
// The exact GELU, with the error function.
void Gelu(Backend& backend, const Input& features, const Output& output);
void GeluGradient(Backend& backend, const Input& features, const Input& output_gradient,
                  const Output& features_gradient);

// Attention. docs/attention.md has the rules.

struct Ordering {
  int64_t curve;  // 0 to 3: z, z-trans, hilbert, hilbert-trans
  // The bits for each axis. -1 means the fewest that hold the largest cell plus the margin. For
  // patches, -2 means the same for each batch item by itself.
  int64_t depth = -1;
  int64_t margin = 0;
};

// The int64 code of each of `coordinates` along the curve.
void Serialize(Backend& backend, const Input& coordinates, const Ordering& ordering,
               const Output& codes);
// Each item's voxels in the curve's order, cut into runs of `patch_size`.
std::shared_ptr<Segments> MakePatches(Backend& backend, Manager& manager, const Stride& stride,
                                      const Ordering& ordering, int64_t patch_size, bool shrink);
// The voxels of each window floor((cell + shift) / window_size) or, without a size, of each item.
std::shared_ptr<Segments> MakeWindows(Backend& backend, Manager& manager, const Stride& stride,
                                      const Stride& window_size, const Offsets& shift);
// Ranges of consecutive rows.
std::shared_ptr<Segments> MakeSegments(Backend& backend, const Input& row_splits, int64_t rows);

// Segments as int64 arrays, and back: the row at each place, and for each segment the place of its
// first key and its end. The back end must be a host's.
void GetSegments(Backend& host, Segments& segments, const Output& order, const Output& bounds);
std::shared_ptr<Segments> SegmentsOf(Backend& host, const Input& order, const Input& bounds);

// softmax(scale * q k^T) v, for each head within each segment.
struct SegmentAttention {
  Segments& segments;
  Input qkv;  // [N, 3 * heads * width]
  int64_t heads;
  std::optional<double> scale;  // by default 1 / sqrt(width)
};

// `log_sums` is what the gradient needs of each softmax.
void Attend(Backend& backend, const SegmentAttention& attention, const Output& output,
            const Output& log_sums);
void AttendGradient(Backend& backend, const SegmentAttention& attention, const Input& output,
                    const Input& log_sums, const Input& output_gradient,
                    const Output& qkv_gradient);

// The same, where each range of queries reads its own range of other rows. Without any it gets 0.
struct CrossAttention {
  Input query;      // [N, heads * width]
  Input key_value;  // [M, 2 * heads * width]
  Input row_splits, key_row_splits;
  int64_t heads;
  std::optional<double> scale;
};

void Attend(Backend& backend, const CrossAttention& attention, const Output& output,
            const Output& log_sums);
void AttendGradient(Backend& backend, const CrossAttention& attention, const Input& output,
                    const Input& log_sums, const Input& output_gradient,
                    const Output& query_gradient, const Output& key_value_gradient);

// Neighbour lists as users give them. docs/neighbor-lists.md has the formulas.

struct ListConvolution {
  // What only the transpose has.
  struct Transposed {
    Input input_importance_sums, input_row_splits;
  };

  Input filters, features;
  Input index, element, edge_importance, row_splits;
  Input row_importance;  // of the inputs or, for the transpose, of the outputs
  std::optional<Transposed> transposed;
  bool normalize;
  int64_t scratch_bytes;
};

// Both give the map that they made of the lists, for gradients to reuse.
std::shared_ptr<Map> ConvolveLists(Backend& backend, const ListConvolution& conv,
                                   const Output& output);
std::shared_ptr<Map> ListFilterGradient(Backend& backend, const ListConvolution& conv,
                                        const Input& output_gradient,
                                        const Output& filter_gradient);

struct InvertedLists {
  const Output &index, &row_splits, &attributes;
  const Output& source;  // the place that each new entry had in the given list
};

void InvertLists(Backend& backend, int64_t points, const Input& index, const Input& row_splits,
                 const Input& attributes, const InvertedLists& inverted);
void SumRanges(Backend& backend, const Input& values, const Input& row_splits, const Output& sums);

// Neighbour search and continuous convolution. docs/points.md has the rules.

// Positions are [N, 3], all float32 or all float64. Row splits without values mean one cloud.
struct PointSearch {
  Input points, queries, point_splits, query_splits;
  Metric metric;
  bool ignore_query_point, return_distances;
};

struct Radii {
  Input values;  // a scalar, or one for each query
  bool inclusive, normalize_distances;
};

struct FoundLists {
  const Output &index, &row_splits, &distances;
};

void SearchRadius(Backend& backend, const PointSearch& search, const Radii& radii,
                  const FoundLists& found);
void SearchNearest(Backend& backend, const PointSearch& search, int64_t k, const FoundLists& found);
// Up to `count` int32 rows of each cloud: its first, and then each time the farthest from those.
void FarthestPoints(Backend& backend, const Input& positions, int64_t count,
                    const Input& row_splits, const Output& rows);

// The pairs of a map from MakeListMap, in space. All four tensors are float64.
struct PairPlaces {
  Map& map;
  Shape filter_shape;
  Input input_positions, output_positions, extents, offset;
  Mapping mapping;
  bool align_corners, transposed;
};

// [pairs, 3]: where each pair lies in the filter, in float32 or float64.
void PlacePairs(Backend& backend, const PairPlaces& places, ElementType type,
                const Output& coordinates);
// The extents' gradient is [N, 3] for the N points that own them, whatever their own shape.
void PlacePairsGradient(Backend& backend, const PairPlaces& places,
                        const Input& coordinates_gradient, const Output& of_inputs,
                        const Output& of_outputs, const Output& of_extents);

// output[o] = sum(edge_scale[e] * features[i] @ filters interpolated at coordinates[e]), in float32
// or float64. In reverse, each matrix is transposed, which gives the features' gradient.
struct InterpolatedConvolution {
  DirectedMap over;
  Input filters, features, coordinates, edge_scale;
  Interpolation interpolation;
};

void ConvolveInterpolated(Backend& backend, const InterpolatedConvolution& conv,
                          const Output& output);
void InterpolatedFilterGradient(Backend& backend, const InterpolatedConvolution& conv,
                                const Input& output_gradient, const Output& filter_gradient);
void InterpolatedEdgeGradients(Backend& backend, const InterpolatedConvolution& conv,
                               const Input& output_gradient, const Output& of_scales,
                               const Output& of_coordinates);

// Boxes, which are [N, 7 or more] float32 or float64. docs/boxes.md has the rules.

struct BoxComparison {
  Input a, b;
  bool in_3d;
  bool aligned;  // then the result is [N], and not [A, B]
};

void BoxIou(Backend& backend, const BoxComparison& boxes, const Output& iou);
void BoxIouGradient(Backend& backend, const BoxComparison& boxes, const Input& iou_gradient,
                    const Output& of_a, const Output& of_b);

struct BoxSuppression {
  Input boxes, scores, row_splits;
  std::optional<Input> classes;
  double threshold;
  int64_t max_boxes;  // of each cloud
};

// The int32 rows that non-maximum suppression keeps.
void SuppressBoxes(Backend& backend, const BoxSuppression& suppression, const Output& kept);
// The int32 row of the first box that holds each point, or -1.
void FindBoxes(Backend& backend, const Input& positions, const Input& boxes,
               const Input& point_splits, const Input& box_splits, const Output& found);

// Handles as sequences of vectors, for sending between processes. Only what defines a value is
// encoded. Saved datasets may hold these. The back end must be a host's.

using Encoding = std::vector<std::variant<Array<int32_t>, Array<int64_t>, Array<double>>>;

Encoding Encode(Backend& host, Manager& manager);
Encoding Encode(Backend& host, Map& map);
Encoding Encode(Backend& host, PointCloud& cloud);
Encoding Encode(Backend& host, Segments& segments);
void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Manager>& manager);
void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Map>& map);
void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<PointCloud>& cloud);
void Decode(Backend& host, const Encoding& encoding, std::shared_ptr<Segments>& segments);

}  // namespace tfsc::operations
