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

struct CheckedAttention {
  CheckedAttention(Backend& backend, const SegmentAttention& given)
      : segments(given.segments.On(backend)), x(given.qkv, segments.size()) {
    Require(given.heads >= 1 && x.channels % 3 == 0 && x.channels / 3 % given.heads == 0,
            given.qkv.name, ": has ", x.channels, " channels, which must be 3 * num_heads * the ",
            "width of a head, but num_heads is ", given.heads, ".");
    const int64_t width = x.channels / 3 / given.heads;
    Require(width <= kMaxHeadWidth, "num_heads: leaves each head ", width,
            " channels, which exceed the limit of ", kMaxHeadWidth, ".");
    const double scale = given.scale.value_or(1 / std::sqrt(static_cast<double>(width)));
    Require(std::isfinite(scale), "scale: must be finite, but is ", scale, ".");
    job = segments.StartAttention();
    job.type = x.type;
    job.heads = given.heads;
    job.width = width;
    job.qkv = x.data;
    job.scale = scale;
  }

  const Segments& segments;
  const Features x;
  Attention job;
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
  Require(rows >= 0 && rows <= kMaxRows, "rows: expected 0 to ", kMaxRows, ", but got ", rows, ".");
  const Array<int64_t> splits = RowSplits(backend, row_splits, rows);
  return Segments::FromSplits(backend, backend.Download(splits.data(), splits.size()), {});
}

void Attend(Backend& backend, const SegmentAttention& given, const Output& output,
            const Output& log_sums) {
  const CheckedAttention checked(backend, given);
  const Features& x = checked.x;
  void* const to = output.Allocate(x.stored, {x.rows, x.channels / 3});
  backend.Attend(checked.job, to, log_sums.Allocate(x.wide, {given.heads, x.rows}));
}

void AttendGradient(Backend& backend, const SegmentAttention& given, const Input& output,
                    const Input& log_sums, const Input& output_gradient,
                    const Output& qkv_gradient) {
  const CheckedAttention checked(backend, given);
  const Features& x = checked.x;
  x.RequireWide(log_sums);
  if (log_sums.shape != Shape{given.heads, x.rows}) {
    Fail(log_sums.name, ": expected shape [", given.heads, ",", x.rows, "], but got ",
         FormatShape(log_sums.shape), ".");
  }
  backend.AttendBackward(checked.job, {x.Alike(output, x.rows, x.channels / 3).data, log_sums.data,
                                       x.Alike(output_gradient, x.rows, x.channels / 3).data,
                                       qkv_gradient.Allocate(x.stored, given.qkv.shape)});
}

}  // namespace tfsc::operations
