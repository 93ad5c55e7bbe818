// Orders of voxels, segments of rows, and attention within them.
#include <cmath>

#include "cc/core/segments.h"
#include "cc/operations/checks.h"

namespace tfsc::operations {
namespace {

CurveRule RuleOf(const Ordering& ordering) {
  Require(ordering.curve >= 0 && ordering.curve < 4, "order: expected 0 to 3, but got ",
          ordering.curve, ".");
  return {ordering.curve >= 2, ordering.curve % 2 == 1, ordering.depth, ordering.margin};
}

std::vector<int64_t> HostSplits(Backend& backend, const Input& row_splits, int64_t rows) {
  Require(rows >= 0 && rows <= kMaxRows, "rows: expected 0 to ", kMaxRows, ", but got ", rows, ".");
  const Array<int64_t> splits = RowSplits(backend, row_splits, rows);
  return backend.Download(splits.data(), splits.size());
}

class CheckedAttention {
 public:
  CheckedAttention(Backend& backend, const SegmentAttention& given)
      : backend_(backend),
        job_(given.segments.On(backend).StartAttention()),
        x_(given.qkv, job_.rows),
        has_work_(job_.segments > 0) {
    Require(given.heads >= 1 && x_.channels % 3 == 0 && x_.channels / 3 % given.heads == 0,
            given.qkv.name, ": has ", x_.channels, " channels, which must be 3 * num_heads * the ",
            "width of a head, but num_heads is ", given.heads, ".");
    Complete(given.heads, x_.channels / 3, given.scale);
  }

  CheckedAttention(Backend& backend, const CrossAttention& given)
      : backend_(backend), x_(given.query) {
    Require(given.heads >= 1 && x_.channels % given.heads == 0, given.query.name, ": has ",
            x_.channels, " channels, which num_heads must divide, but that is ", given.heads, ".");
    Complete(given.heads, x_.channels, given.scale);
    const Features context(given.key_value);
    x_.Alike(given.key_value, context.rows, 2 * x_.channels);
    const auto queries = HostSplits(backend, given.row_splits, x_.rows);
    const auto keys = HostSplits(backend, given.key_row_splits, context.rows);
    Require(keys.size() == queries.size(), given.key_row_splits.name, ": gives ", keys.size() - 1,
            " ranges, but ", given.row_splits.name, " gives ", queries.size() - 1, ".");
    job_.segments = queries.size() - 1;
    std::vector<Span> spans(2 * job_.segments);
    for (int64_t s = 0; s < job_.segments; ++s) {
      const bool is_whole = queries[s] < queries[s + 1] && keys[s] < keys[s + 1];
      const auto span_of = [&](const std::vector<int64_t>& splits) {
        return Span{int32_t(splits[s]), int32_t(splits[s]), int32_t(splits[s + is_whole])};
      };
      spans[s] = span_of(queries);
      spans[job_.segments + s] = span_of(keys);
      has_gaps_ |= !is_whole;
      has_work_ |= is_whole;
    }
    spans_ = backend.Upload(spans);
    job_.spans = spans_.data();
    job_.key_spans = spans_.data() + job_.segments;
    job_.rows = x_.rows;
    job_.context_rows = context.rows;
    job_.context = context.data;
  }

  void Forward(const Output& output, const Output& log_sums) const {
    void* const to = Allocate(output, x_.stored, {x_.rows, job_.heads * job_.width});
    void* const sums = Allocate(log_sums, x_.wide, {job_.heads, x_.rows});
    if (has_work_) backend_.Attend(job_, to, sums);
  }

  void Backward(const Input& output, const Input& log_sums, const Input& output_gradient,
                const Output& of_qkv, const Output* of_context = nullptr) const {
    x_.RequireWide(log_sums);
    if (log_sums.shape != Shape{job_.heads, x_.rows}) {
      Fail(log_sums.name, ": expected shape [", job_.heads, ",", x_.rows, "], but got ",
           FormatShape(log_sums.shape), ".");
    }
    const int64_t channels = job_.heads * job_.width;
    const AttentionGradient gradient{
        x_.Alike(output, x_.rows, channels).data, log_sums.data,
        x_.Alike(output_gradient, x_.rows, channels).data,
        Allocate(of_qkv, x_.stored, {x_.rows, x_.channels}),
        of_context ? Allocate(*of_context, x_.stored, {job_.context_rows, 2 * channels}) : nullptr};
    if (has_work_) backend_.AttendBackward(job_, gradient);
  }

 private:
  void Complete(int64_t heads, int64_t channels, std::optional<double> scale) {
    job_.type = x_.type;
    job_.heads = heads;
    job_.width = channels / heads;
    job_.qkv = x_.data;
    job_.scale = scale.value_or(1 / std::sqrt(static_cast<double>(job_.width)));
    Require(job_.width <= kMaxHeadWidth, "num_heads: leaves each head ", job_.width,
            " channels, which exceed the limit of ", kMaxHeadWidth, ".");
    Require(std::isfinite(job_.scale), "scale: must be finite, but is ", job_.scale, ".");
  }

  void* Allocate(const Output& output, ElementType type, const Shape& shape) const {
    void* const to = output.Allocate(type, shape);
    if (has_gaps_ && shape[0] > 0 && shape[1] > 0) backend_.Fill(to, 0, BytesOf(type, shape));
    return to;
  }

  Backend& backend_;
  Attention job_;
  const Features x_;
  Array<Span> spans_;
  bool has_work_ = false;
  bool has_gaps_ = false;  // rows that a back end writes nothing for
};

}  // namespace

void Serialize(Backend& backend, const Input& coordinates, const Ordering& ordering,
               const Output& codes) {
  RequireRank(coordinates, 2);
  Require(ordering.depth >= -1, "depth: expected 0 to 32, but got ", ordering.depth, ".");
  const int64_t rank = std::clamp<int64_t>(coordinates.shape[1] - 1, 1, kMaxRank);
  const Array<int32_t> cells = Coordinates(backend, coordinates, rank);
  const auto made = Manager::Create(backend, cells, Stride(rank, 1), -1, /*merge_duplicates=*/true);
  const Curve curve = RuleOf(ordering).For(made.manager->root());
  const int64_t last_item = std::max<int64_t>(made.manager->batch_size() - 1, 0);
  Require(curve.bits() <= 63 && last_item >> (63 - curve.bits()) == 0, "depth: ", rank, " axes of ",
          curve.depth, " bits each, behind batch index ", last_item, ", do not fit an int64. Move ",
          "the cloud to the origin, or use larger voxels.");
  void* const to = codes.Allocate(ElementType::kInt64, {coordinates.shape[0]});
  backend.CurveCodes(curve, cells, static_cast<int64_t*>(to));
}

std::shared_ptr<Segments> MakePatches(Backend& backend, Manager& manager, const Stride& stride,
                                      const Ordering& ordering, int64_t patch_size, bool shrink) {
  return Segments::Patches(backend, manager.On(backend), stride, RuleOf(ordering), patch_size,
                           shrink);
}

std::shared_ptr<Segments> MakeWindows(Backend& backend, Manager& manager, const Stride& stride,
                                      const Stride& window_size, const Offsets& shift) {
  return Segments::Windows(backend, manager.On(backend), stride, window_size, shift);
}

std::shared_ptr<Segments> MakeSegments(Backend& backend, const Input& row_splits, int64_t rows) {
  return Segments::FromSplits(backend, HostSplits(backend, row_splits, rows), {});
}

void Attend(Backend& backend, const SegmentAttention& given, const Output& output,
            const Output& log_sums) {
  CheckedAttention(backend, given).Forward(output, log_sums);
}

void Attend(Backend& backend, const CrossAttention& given, const Output& output,
            const Output& log_sums) {
  CheckedAttention(backend, given).Forward(output, log_sums);
}

void AttendGradient(Backend& backend, const SegmentAttention& given, const Input& output,
                    const Input& log_sums, const Input& output_gradient,
                    const Output& qkv_gradient) {
  CheckedAttention(backend, given).Backward(output, log_sums, output_gradient, qkv_gradient);
}

void AttendGradient(Backend& backend, const CrossAttention& given, const Input& output,
                    const Input& log_sums, const Input& output_gradient,
                    const Output& query_gradient, const Output& key_value_gradient) {
  CheckedAttention(backend, given)
      .Backward(output, log_sums, output_gradient, query_gradient, &key_value_gradient);
}

}  // namespace tfsc::operations
