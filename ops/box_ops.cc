// Operations on boxes. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_BOX_IOU_ARGUMENTS     \
  Input("a: T")                    \
      .Input("b: T")               \
      .Attr("T: {float, double}")  \
      .Attr("mode: {'bev', '3d'}") \
      .Attr("aligned: bool")

struct BoxComparisonOp : Op {
  bool in_3d = Attr<std::string>("mode") == "3d";
  bool aligned = Attr<bool>("aligned");

  operations::BoxComparison Arguments(const Call& call) const {
    return {call.In("a"), call.In("b"), in_3d, aligned};
  }
};

REGISTER_OP("TfscBoxIou").TFSC_BOX_IOU_ARGUMENTS.Output("iou: T").SetShapeFn([](Shapes* c) {
  bool aligned = false;
  TF_RETURN_IF_ERROR(c->GetAttr("aligned", &aligned));
  const DimensionHandle rows = InputSize(c, 0, 0);
  c->set_output(0, aligned ? c->Vector(rows) : c->Matrix(rows, InputSize(c, 1, 0)));
  return absl::OkStatus();
});

struct BoxIouOp : BoxComparisonOp {
  void Run(const Call& call) const {
    operations::BoxIou(call.backend, Arguments(call), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscBoxIou", BoxIouOp);

REGISTER_OP("TfscBoxIouGrad")
    .TFSC_BOX_IOU_ARGUMENTS.Input("iou_gradient: T")
    .Output("a_gradient: T")
    .Output("b_gradient: T")
    .SetShapeFn(LikeTheFirstInputs);

struct BoxIouGradOp : BoxComparisonOp {
  void Run(const Call& call) const {
    operations::BoxIouGradient(call.backend, Arguments(call), call.In("iou_gradient"), call.Out(0),
                               call.Out(1));
  }
};
TFSC_REGISTER_KERNEL("TfscBoxIouGrad", BoxIouGradOp);

REGISTER_OP("TfscBoxNms")
    .Input("boxes: T")
    .Input("scores: T")
    .Input("threshold: double")
    .Input("row_splits: int64")
    .Input("classes: int64")
    .Input("max_boxes: int64")
    .Attr("T: {float, double}")
    .Attr("by_class: bool")
    .Output("kept: int32")
    .SetShapeFn(UnknownVectors);

struct BoxNmsOp : Op {
  bool by_class = Attr<bool>("by_class");

  void Run(const Call& call) const {
    operations::SuppressBoxes(call.backend,
                              {call.In("boxes"), call.In("scores"), call.In("row_splits"),
                               by_class ? std::optional(call.In("classes")) : std::nullopt,
                               call.HostNumber("threshold"), call.HostScalar("max_boxes")},
                              call.Out(0));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscBoxNms", .HostMemory("threshold").HostMemory("max_boxes"), BoxNmsOp);

REGISTER_OP("TfscPointsInBoxes")
    .Input("positions: P")
    .Input("boxes: T")
    .Input("points_row_splits: int64")
    .Input("boxes_row_splits: int64")
    .Attr("P: {float, double}")
    .Attr("T: {float, double}")
    .Output("box_index: int32")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(InputSize(c, 0, 0)));
      return absl::OkStatus();
    });

struct PointsInBoxesOp : Op {
  void Run(const Call& call) const {
    operations::FindBoxes(call.backend, call.In("positions"), call.In("boxes"),
                          call.In("points_row_splits"), call.In("boxes_row_splits"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscPointsInBoxes", PointsInBoxesOp);

}  // namespace
}  // namespace tfsc::ops
