// Operations on explicit neighbour lists. The convolutions check the lists, make a map of them and
// run the one convolution primitive.
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

Lists CheckedLists(Backend& backend, const Input& index, IntView element, const Input& row_splits,
                   int64_t inputs, int64_t kernel_volume) {
  const IntView entries = Integers(index, 1);
  RequireRank(row_splits, 1);
  RequireType(row_splits, ElementType::kInt64);
  const auto* const splits = static_cast<const int64_t*>(row_splits.data);
  return CheckLists(backend,
                    {entries, element, splits, row_splits.size(), index.name, row_splits.name},
                    inputs, kernel_volume);
}

class CheckedListConvolution {
 public:
  CheckedListConvolution(Backend& backend, const ListConvolution& given) : x(given.features) {
    const Input& filters = given.filters;
    x.RequireWide(filters);
    const int rank = filters.rank();
    if (rank < 2 || filters.shape[rank - 2] != x.channels || filters.size() == 0) {
      Fail(filters.name, ": expected shape [..., ", x.channels, ", output channels] for these ",
           "features, with no axis empty, but got ", FormatShape(filters.shape), ".");
    }
    const int64_t out_channels = filters.shape.back();
    const int64_t volume = filters.size() / x.channels / out_channels;
    const Lists lists = CheckedLists(backend, given.index, Integers(given.element, 1),
                                     given.row_splits, x.rows, volume);
    map = std::make_shared<Map>(backend.place(), lists, volume, lists.index.size());

    job = map->StartConvolution(backend, false);
    job.type = x.type;
    job.in_channels = x.channels;
    job.out_channels = out_channels;
    job.features = x.data;
    job.filter = filters.data;
    job.edge_scale = x.OptionalVector(given.edge_importance, map->edges(), "neighbours");
    job.scratch_bytes = given.scratch_bytes;
    if (given.transposed) {
      job.output_scale = x.OptionalVector(given.row_importance, lists.outputs(), "output rows");
      if (given.normalize && x.rows > 0) DivideInputs(backend, *given.transposed);
    } else {
      job.input_scale = x.OptionalVector(given.row_importance, x.rows, "input rows");
      if (given.normalize && lists.outputs() > 0) DivideOutputs(backend, lists.row_splits);
    }
  }

  const Features x;
  std::shared_ptr<Map> map;
  Convolution job;

 private:
  void DivideOutputs(Backend& backend, const Array<int64_t>& splits) {
    reciprocals_ = Array<double>(backend, splits.size() - 1);
    if (job.edge_scale) {
      const auto wide = x.type == FloatType::kFloat64 ? NumberType::kFloat64 : NumberType::kFloat32;
      backend.SumRanges(wide, job.edge_scale, splits, reciprocals_.data());
    }
    backend.Reciprocals(x.type, job.edge_scale ? reciprocals_.data() : nullptr, splits.data(),
                        reciprocals_.size(), reciprocals_.data());
    job.output_scale = reciprocals_.data();
  }

  void DivideInputs(Backend& backend, const ListConvolution::Transposed& given) {
    const void* sums = nullptr;
    Array<int64_t> splits;
    if (job.edge_scale) {
      sums = x.Vector(given.input_importance_sums, x.rows, "input rows");
    } else {
      splits = RowSplits(backend, given.input_row_splits, map->edges());
      Require(splits.size() == x.rows + 1, given.input_row_splits.name, ": has ", splits.size(),
              " entries, but needs ", x.rows + 1, " for ", x.rows, " input rows.");
    }
    reciprocals_ = Array<double>(backend, x.rows);
    backend.Reciprocals(x.type, sums, splits.data(), x.rows, reciprocals_.data());
    job.input_scale = reciprocals_.data();
  }

  Array<double> reciprocals_;  // room for either wide type
};

NumberType NumberTypeOf(const Input& input) {
  switch (input.type) {
    case ElementType::kInt32:
      return NumberType::kInt32;
    case ElementType::kInt64:
      return NumberType::kInt64;
    case ElementType::kFloat32:
      return NumberType::kFloat32;
    case ElementType::kFloat64:
      return NumberType::kFloat64;
    default:
      Fail(input.name, ": expected int32, int64, float32 or float64, but got ", NameOf(input.type),
           ".");
  }
}

}  // namespace

std::shared_ptr<Map> MakeListMap(Backend& backend, const Input& index, const Input& row_splits,
                                 int64_t inputs) {
  return std::make_shared<Map>(
      backend.place(), CheckedLists(backend, index, {}, row_splits, inputs, 1), 1, index.size());
}

std::shared_ptr<Map> ConvolveLists(Backend& backend, const ListConvolution& given,
                                   const Output& output) {
  const CheckedListConvolution conv(backend, given);
  const Shape shape{conv.map->outputs(false), conv.job.out_channels};
  backend.Convolve(conv.job, output.Allocate(conv.x.stored, shape));
  return conv.map;
}

std::shared_ptr<Map> ListFilterGradient(Backend& backend, const ListConvolution& given,
                                        const Input& output_gradient,
                                        const Output& filter_gradient) {
  const CheckedListConvolution conv(backend, given);
  const Features g = conv.x.Alike(output_gradient, conv.map->outputs(false), conv.job.out_channels);
  backend.FilterGradient(conv.job, g.data,
                         filter_gradient.Allocate(conv.x.wide, given.filters.shape));
  return conv.map;
}

void InvertLists(Backend& backend, int64_t points, const Input& index, const Input& row_splits,
                 const Input& attributes, const InvertedLists& inverted) {
  Require(points >= 0 && points <= kMaxRows, "num_points: expected 0 to ", kMaxRows, ", but got ",
          points, ".");
  const int64_t entries = Integers(index, 1).size;
  const bool has_attributes = attributes.size() > 0;
  if (has_attributes && (attributes.rank() == 0 || attributes.shape[0] != entries)) {
    Fail(attributes.name, ": expected a row for each of the ", entries,
         " neighbours, but got shape ", FormatShape(attributes.shape), ".");
  }
  const Lists lists = backend.Invert(CheckedLists(backend, index, {}, row_splits, points, 1));
  if (index.type == ElementType::kInt64) {
    backend.WidenIndices(lists.index,
                         static_cast<int64_t*>(inverted.index.Allocate(index.type, {entries})));
  } else {
    Share(backend, lists.index, inverted.index);
  }
  Share(backend, lists.row_splits, inverted.row_splits);
  Share(backend, lists.edge, inverted.source);
  if (!has_attributes) return inverted.attributes.Repeat(backend, attributes);
  backend.GatherRows(attributes.data, BytesOf(attributes.type, attributes.shape) / entries,
                     lists.edge, inverted.attributes.Allocate(attributes.type, attributes.shape));
}

void SumRanges(Backend& backend, const Input& values, const Input& row_splits, const Output& sums) {
  RequireRank(values, 1);
  const NumberType type = NumberTypeOf(values);
  const Array<int64_t> splits = RowSplits(backend, row_splits, values.size());
  backend.SumRanges(type, values.data, splits, sums.Allocate(values.type, {splits.size() - 1}));
}

}  // namespace tfsc::operations
