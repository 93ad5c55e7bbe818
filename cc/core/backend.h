// All that a device must provide. Pointers refer to that device's memory unless stated otherwise.
// The operations check shapes; a back end checks values. Results never depend on the thread count.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "cc/core/array.h"
#include "cc/core/attention.h"
#include "cc/core/boxes.h"
#include "cc/core/continuous.h"
#include "cc/core/coordinate_set.h"
#include "cc/core/place.h"
#include "cc/core/search.h"

namespace tfsc {

struct Curve;

// For each output row, the input rows that it reads.
struct Lists {
  int64_t inputs = 0;
  Array<int64_t> row_splits;  // [outputs + 1]
  Array<int32_t> index;       // each entry's input row
  Array<int32_t> element;     // each entry's kernel element; empty means 0
  Array<int32_t> edge;        // each entry's place among the edge scales; empty means its own

  int64_t outputs() const { return row_splits.size() - 1; }
};

// The same pairs in the layout that a back end's convolution likes best.
struct ConvPlan {
  virtual ~ConvPlan() = default;
};

enum class NumberType { kInt32, kInt64, kFloat32, kFloat64 };

enum class RowOrder { kSorted, kFirstAppearance };

struct MergedSet {
  std::shared_ptr<const CoordinateSet> set;
  Array<int32_t> rows;  // where each given row went
};

// y = relu?((x - mean) / sqrt(variance + epsilon) * gamma + beta + residual). The four vectors are
// wide; without them it is relu?(x + residual). The residual is added to a rounded value.
struct Normalization {
  FloatType type = FloatType::kFloat32;
  int64_t rows = 0;
  int64_t channels = 0;
  const void* features = nullptr;
  const void* mean = nullptr;
  const void* variance = nullptr;
  const void* gamma = nullptr;
  const void* beta = nullptr;
  const void* residual = nullptr;  // like the features, or null
  double epsilon = 0;
  bool relu = false;
};

// y[o] = relu?(output_scale[o] * sum(edge_scale[e] * input_scale[i] * x[i] @ W[k]) + bias)
// over the plan's pairs e = (i, o, k). Scales and bias are wide, and null when unused.
struct Convolution {
  const ConvPlan* plan = nullptr;
  bool mirrored = false;  // the plan's element k stands for the filter's K - 1 - k
  FloatType type = FloatType::kFloat32;
  int64_t kernel_volume = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  const void* features = nullptr;
  const void* filter = nullptr;   // wide [K, in / groups, out]
  bool transpose_filter = false;  // then [K, out / groups, in]
  // If this is set, the filter is int8 times a float32 for each output channel. That allows only
  // Convolve, without groups, transposing, edge scales or float64.
  const void* filter_scale = nullptr;
  const void* input_scale = nullptr;
  const void* edge_scale = nullptr;
  const void* output_scale = nullptr;
  const void* bias = nullptr;
  bool relu = false;
  const Normalization* then = nullptr;  // applied to the rounded result, if not null
  int64_t scratch_bytes = std::numeric_limits<int64_t>::max();  // trades threads for memory
};

enum class Reducer { kSum, kMean, kMax };

// y[o] = reducer(edge_scale[e] * x[i] / readers(i)) over row o of the lists; 0 for an empty row.
struct Reduction {
  const Lists* lists = nullptr;
  FloatType type = FloatType::kFloat32;
  int64_t channels = 0;
  const void* features = nullptr;
  Reducer reducer = Reducer::kSum;
  const void* edge_scale = nullptr;  // wide, or null
  const Lists* readers = nullptr;    // the inverted lists, or null for no divisor
};

// One operand of Combine: its sums, negated or not, go to the channels from `first_channel` on.
struct Term {
  Reduction sum;
  int64_t first_channel = 0;
  bool negate = false;
};

// The ReLU's mask is computed again, so that the output need not be kept. There is no residual.
struct NormalizationGradient {
  const void* output_gradient = nullptr;
  bool through_statistics = false;  // whether mean and variance are those of the features
  void* features = nullptr;
  void* gamma = nullptr;
  void* beta = nullptr;
};

// The values that an index array may hold, and how to speak of it in an error.
struct IndexRule {
  const char* name;
  int64_t low;
  int64_t high;  // inclusive
  const char* meaning;
  int64_t columns = 1;
};

class Backend : public Allocator {
 public:
  virtual Place place() const = 0;
  virtual void Fill(void* to, int byte, size_t bytes) = 0;
  virtual void Copy(const void* from, size_t bytes, void* to) = 0;
  // `host` may be freed as soon as this returns.
  virtual void CopyFromHost(const void* host, size_t bytes, void* to) = 0;

  void CopyToHost(const void* from, size_t bytes, void* host) const {
    const Place here = place();
    here.read(here, from, bytes, host);
  }

  template <class T>
  std::vector<T> Download(const T* values, int64_t count) const {
    std::vector<T> host(count);
    CopyToHost(values, count * sizeof(T), host.data());
    return host;
  }

  template <class T>
  Array<T> Upload(const std::vector<T>& host) {
    const Array<T> values(*this, host.size());
    CopyFromHost(host.data(), host.size() * sizeof(T), values.data());
    return values;
  }

  // A copy here of an array that lies at `source`.
  template <class T>
  Array<T> Bring(const Array<T>& values, const Place& source) {
    std::vector<T> host(values.size());
    source.read(source, values.data(), values.size() * sizeof(T), host.data());
    return Upload(host);
  }

  std::shared_ptr<const CoordinateSet> Bring(const CoordinateSet& set, const Place& source) {
    const auto copy = std::make_shared<CoordinateSet>(set);
    for (Array<int32_t>* array : {&copy->coordinates, &copy->sorted_cells, &copy->sorted_rows}) {
      *array = Bring(*array, source);
    }
    return copy;
  }

  virtual Array<int32_t> CheckedIndices(IntView values, const IndexRule& rule) = 0;

  // Coordinate sets. `coordinates` is always [N, 1 + D].

  // Refuses negative batch indices and rows off the stride's lattice. Gives the least batch size.
  virtual int64_t CheckCoordinates(const Array<int32_t>& coordinates, const Stride& stride) = 0;
  // The distinct floor(c / stride) * stride.
  virtual MergedSet MakeSet(const Array<int32_t>& coordinates, const Stride& stride,
                            RowOrder order) = 0;
  // The same of a set's own voxels, sorted. `stride` is a multiple of the set's.
  virtual std::shared_ptr<const CoordinateSet> Coarsen(const CoordinateSet& set,
                                                       const Stride& stride) {
    return MakeSet(set.coordinates, stride, RowOrder::kSorted).set;
  }
  // The row that equals each query, or with `containing` whose cell holds it; else -1.
  virtual Array<int32_t> Find(const CoordinateSet& set, const Array<int32_t>& coordinates,
                              bool containing) = 0;
  // Each c + step that is a multiple of `stride` and, if a shape is given, whose cell lies in it.
  virtual Array<int32_t> Reach(const CoordinateSet& set, const Offsets& steps, const Stride& stride,
                               const std::vector<int64_t>& shape) = 0;
  // floor(positions / voxel_size) behind a batch column, which is 0 where `batch_index` is empty.
  virtual Array<int32_t> Quantize(const Array<double>& positions, const Array<int32_t>& batch_index,
                                  const std::vector<double>& voxel_size) = 0;
  // Wide [N, 2^D]: each point's multilinear weights on the corners of its cell, row-major.
  virtual void CornerWeights(const Array<double>& positions, const std::vector<double>& voxel_size,
                             const Stride& stride, FloatType type, void* weights) = 0;

  // Maps.

  // The pairs with in[i] = out[o] + offsets[k] * (the finer of the two strides).
  virtual std::shared_ptr<const ConvPlan> Match(const CoordinateSet& in, const CoordinateSet& out,
                                                const Offsets& offsets) = 0;
  virtual std::shared_ptr<const ConvPlan> PlanFromLists(const Lists& lists, int64_t kernel_volume,
                                                        bool mirrored) = 0;
  // Each row reads itself.
  virtual std::shared_ptr<const ConvPlan> IdentityPlan(int64_t rows) {
    return PlanFromLists(IdentityLists(rows), 1, /*mirrored=*/false);
  }
  // Each row's entries ascend by element.
  virtual Lists ListsFromPlan(const ConvPlan& plan) = 0;
  // Row o reads the entries of table[o] that are not -1; an entry's edge is its place in the table.
  virtual Lists ListsFromTable(const Array<int32_t>& table, int64_t width, int64_t inputs) = 0;
  virtual Lists IdentityLists(int64_t rows) = 0;
  // Stable: each new row's entries keep the order in which they stood.
  virtual Lists Invert(const Lists& lists) = 0;
  // The table [rows.size(), width] with lists' row `rows[n]` laid out by element in its row n.
  virtual Array<int32_t> Tabulate(const Lists& lists, const Array<int32_t>& rows,
                                  int64_t width) = 0;
  virtual Array<int32_t> BatchIndices(const CoordinateSet& set) = 0;
  // A copy of `count` row splits that start at 0, never fall and end at `entries`.
  virtual Array<int64_t> CheckedRowSplits(const int64_t* row_splits, int64_t count, int64_t entries,
                                          const char* name) = 0;

  // Plain arrays over neighbour lists.

  // The sum of each range of `values`. Integers wrap around.
  virtual void SumRanges(NumberType type, const void* values, const Array<int64_t>& row_splits,
                         void* sums) = 0;
  // Wide 1 / divisor, or 1 where that is 0. Without `divisors`, they are the ranges' lengths.
  virtual void Reciprocals(FloatType type, const void* divisors, const int64_t* row_splits,
                           int64_t count, void* reciprocals) = 0;
  virtual void GatherRows(const void* from, int64_t row_bytes, const Array<int32_t>& rows,
                          void* to) = 0;
  virtual void WidenIndices(const Array<int32_t>& indices, int64_t* to) = 0;

  // Convolution.

  virtual void Convolve(const Convolution& conv, void* output) = 0;
  // Also gives the Moments of the output's `rows`, which may be summed in another order.
  virtual void ConvolveWithMoments(const Convolution& conv, int64_t rows, void* output, void* mean,
                                   void* variance) {
    Convolve(conv, output);
    Moments({conv.type, rows, conv.out_channels, output}, mean, variance);
  }
  // These two ignore the bias and what follows it. Results are wide.
  virtual void FilterGradient(const Convolution& conv, const void* output_gradient,
                              void* filter_gradient) = 0;
  virtual void EdgeScaleGradient(const Convolution& conv, const void* output_gradient,
                                 int64_t edges, void* edge_gradient) = 0;

  // Reduction.

  virtual void Reduce(const Reduction& reduction, void* output) = 0;
  virtual void Combine(const std::vector<Term>& terms, int64_t channels, void* output) = 0;
  // Wide x[i] . output_gradient[o] for each edge.
  virtual void EdgeDots(const Reduction& reduction, const void* output_gradient, int64_t edges,
                        void* dots) = 0;
  // For each output and channel, takes `values` from the first entry with the largest feature.
  // Given the `inverted` lists it does the adjoint: `values` go back to those entries' rows.
  virtual void RouteByMax(const Reduction& reduction, const Lists* inverted, const void* values,
                          void* output) = 0;

  // Normalisation. Sums and moments are wide, for each channel, and 0 without rows.

  virtual void ColumnSums(FloatType type, const void* features, int64_t rows, int64_t channels,
                          void* sums) = 0;
  virtual void Moments(const Normalization& norm, void* mean, void* variance) = 0;
  // The output may be the features, and the features' gradient may be the output's.
  virtual void Normalize(const Normalization& norm, void* output) = 0;
  virtual void NormalizeBackward(const Normalization& norm,
                                 const NormalizationGradient& gradient) = 0;

  // Steps that act on each row by itself. Their results may be in place, as above.

  virtual void NormalizeRows(const RowNormalization& norm, void* output) = 0;
  virtual void NormalizeRowsBackward(const RowNormalization& norm,
                                     const NormalizationGradient& gradient) = 0;
  // x * P(a standard normal < x) or, given the output's gradient, that times the slope.
  virtual void Gelu(FloatType type, const void* features, const void* output_gradient,
                    int64_t count, void* output) = 0;

  // Attention.

  // The codes must fit.
  virtual void CurveCodes(const Curve& curve, const Array<int32_t>& cells, int64_t* codes) = 0;
  // The set's rows, by their cells' codes.
  virtual Array<int32_t> OrderAlong(const Curve& curve, const CoordinateSet& set) = 0;
  virtual void Attend(const Attention& attention, void* output, void* log_sums) = 0;
  virtual void AttendBackward(const Attention& attention, const AttentionGradient& gradient) = 0;

  // Points.

  virtual Neighbors FindNeighbors(const Search& search) = 0;
  virtual Array<int32_t> FarthestPoints(const Sampling& job) = 0;
  // Writes [edges, 3] coordinates, in filter elements along x, y and z.
  virtual void PlacePairs(const Placement& placement, void* coordinates) = 0;
  virtual void PlacePairsBackward(const Placement& placement,
                                  const PlacementGradient& gradient) = 0;
  virtual void ConvolveContinuously(const ContinuousConvolution& conv, void* output) = 0;
  virtual void ContinuousFilterGradient(const ContinuousConvolution& conv,
                                        const void* output_gradient, void* filter_gradient) = 0;
  virtual void ContinuousEdgeGradients(const ContinuousConvolution& conv,
                                       const void* output_gradient, void* of_scales,
                                       void* of_coordinates) = 0;

  // Boxes. Their values are float32 or float64.

  // Refuses negative sizes, and values that are not finite.
  virtual Array<Cuboid> CheckedBoxes(FloatType type, const void* values, int64_t rows,
                                     int64_t columns, const char* name) = 0;
  virtual void BoxIou(const BoxPairs& pairs, void* iou) = 0;
  // Writes the gradient of a or of b, whose rows have `columns` values.
  virtual void BoxIouBackward(const BoxPairs& pairs, const void* iou_gradient, bool of_b,
                              int64_t columns, void* gradient) = 0;
  // The rows that are kept: cloud by cloud, by falling score, and then by row.
  virtual Array<int32_t> SuppressBoxes(const Suppression& job) = 0;
  // The row of the first box that holds each point, or -1.
  virtual void FindBoxes(const Containment& job, int32_t* found) = 0;
};

}  // namespace tfsc
