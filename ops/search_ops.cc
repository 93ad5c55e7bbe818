// Neighbour search and farthest-point sampling. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_SEARCH_ARGUMENTS                \
  Input("points: T")                         \
      .Input("queries: T")                   \
      .Input("points_row_splits: int64")     \
      .Input("queries_row_splits: int64")    \
      .Attr("T: {float, double}")            \
      .Attr("metric: {'L1', 'L2', 'Linf'}")  \
      .Attr("ignore_query_point: bool")      \
      .Attr("return_distances: bool")        \
      .Output("neighbors_index: int32")      \
      .Output("neighbors_row_splits: int64") \
      .Output("neighbors_distance: T")       \
      .SetShapeFn(FoundShapes)

absl::Status FoundShapes(Shapes* c) {
  bool has_distances = false;
  TF_RETURN_IF_ERROR(c->GetAttr("return_distances", &has_distances));
  const int64_t queries = c->Value(InputSize(c, 1, 0));
  c->set_output(0, c->Vector(c->UnknownDim()));
  c->set_output(1,
                c->Vector(queries >= 0 && queries <= kMaxRows ? queries + 1 : Shapes::kUnknownDim));
  c->set_output(2, has_distances ? c->output(0) : c->Vector(0));
  return absl::OkStatus();
}

struct SearchOp : Op {
  Metric metric =
      Choice<Metric>("metric", {{"L1", Metric::kL1}, {"L2", Metric::kL2}, {"Linf", Metric::kLinf}});
  bool ignore_query_point = Attr<bool>("ignore_query_point");
  bool return_distances = Attr<bool>("return_distances");

  operations::PointSearch Arguments(const Call& call) const {
    return {call.In("points"),
            call.In("queries"),
            call.In("points_row_splits"),
            call.In("queries_row_splits"),
            metric,
            ignore_query_point,
            return_distances};
  }
};

REGISTER_OP("TfscRadiusSearch")
    .TFSC_SEARCH_ARGUMENTS.Input("radii: T")
    .Attr("inclusive: bool")
    .Attr("normalize_distances: bool");

struct RadiusSearchOp : SearchOp {
  bool inclusive = Attr<bool>("inclusive");
  bool normalize = Attr<bool>("normalize_distances");

  void Run(const Call& call) const {
    operations::SearchRadius(
        call.backend, Arguments(call),
        {call.In("radii", inclusive ? "radius" : "radii"), inclusive, normalize},
        {call.Out(0), call.Out(1), call.Out(2)});
  }
};
TFSC_REGISTER_KERNEL("TfscRadiusSearch", RadiusSearchOp);

REGISTER_OP("TfscNearestSearch").TFSC_SEARCH_ARGUMENTS.Input("k: int64");

struct NearestSearchOp : SearchOp {
  void Run(const Call& call) const {
    operations::SearchNearest(call.backend, Arguments(call), call.HostScalar("k"),
                              {call.Out(0), call.Out(1), call.Out(2)});
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscNearestSearch", .HostMemory("k"), NearestSearchOp);

REGISTER_OP("TfscFarthestPoints")
    .Input("positions: T")
    .Input("count: int64")
    .Input("row_splits: int64")
    .Attr("T: {float, double}")
    .Output("rows: int32")
    .SetShapeFn(UnknownVectors);

struct FarthestPointsOp : Op {
  void Run(const Call& call) const {
    operations::FarthestPoints(call.backend, call.In("positions"), call.HostScalar("count"),
                               call.In("row_splits"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscFarthestPoints", .HostMemory("count"), FarthestPointsOp);

}  // namespace
}  // namespace tfsc::ops
