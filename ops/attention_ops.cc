// Orders of voxels, segments of rows, and attention within them. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

// The order is an input, because training may draw it at random.
#define TFSC_ORDERING_ARGUMENTS \
  Input("order: int64").Attr("depth: int = -1").Attr("margin: int = 0")

struct OrderingOp : Op {
  int64_t depth = Attr<int64_t>("depth");
  int64_t margin = Attr<int64_t>("margin");

  operations::Ordering Ordering(const Call& call) const {
    return {call.HostScalar("order"), depth, margin};
  }
};

REGISTER_OP("TfscSerialize")
    .Input("coordinates: I")
    .Attr("I: {int32, int64}")
    .TFSC_ORDERING_ARGUMENTS.Output("codes: int64")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(InputSize(c, 0, 0)));
      return absl::OkStatus();
    });

struct SerializeOp : OrderingOp {
  void Run(const Call& call) const {
    operations::Serialize(call.backend, call.In("coordinates"), Ordering(call), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscSerialize", .HostMemory("order"), SerializeOp);

REGISTER_OP("TfscPatches")
    .Input("manager: variant")
    .TFSC_ORDERING_ARGUMENTS.Attr("tensor_stride: list(int)")
    .Attr("patch_size: int")
    .Attr("shrink: bool = false")
    .Output("segments: variant")
    .SetShapeFn(ScalarShape);

struct PatchesOp : OrderingOp {
  Stride stride = Attr<Stride>("tensor_stride");
  int64_t patch_size = Attr<int64_t>("patch_size");
  bool shrink = Attr<bool>("shrink");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::MakePatches(call.backend, call.Get<Manager>("manager"), stride,
                                              Ordering(call), patch_size, shrink));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscPatches", .HostMemory("order"), PatchesOp);

REGISTER_OP("TfscWindows")
    .Input("manager: variant")
    .Attr("tensor_stride: list(int)")
    .Attr("window_size: list(int) = []")
    .Attr("shift: list(int) = []")
    .Output("segments: variant")
    .SetShapeFn(ScalarShape);

struct WindowsOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");
  Stride window_size = Attr<Stride>("window_size");
  Offsets shift = Attr<Offsets>("shift");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::MakeWindows(call.backend, call.Get<Manager>("manager"), stride,
                                              window_size, shift));
  }
};
TFSC_REGISTER_KERNEL("TfscWindows", WindowsOp);

REGISTER_OP("TfscSegments")
    .Input("row_splits: int64")
    .Input("rows: int64")
    .Output("segments: variant")
    .SetShapeFn(ScalarShape);

struct SegmentsOp : Op {
  void Run(const Call& call) const {
    call.OutHandle(
        0, operations::MakeSegments(call.backend, call.In("row_splits"), call.HostScalar("rows")));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscSegments", .HostMemory("rows"), SegmentsOp);

// `scale` has one value, or none for the default. As an attr it would be rounded to float32.
#define TFSC_ATTENTION_ARGUMENTS  \
  Input("qkv: T")                 \
      .Input("segments: variant") \
      .Input("scale: double")     \
      .TFSC_FLOAT_ATTRS.Attr("heads: int >= 1")

#define TFSC_CROSS_ATTENTION_ARGUMENTS \
  Input("query: T")                    \
      .Input("key_value: T")           \
      .Input("row_splits: int64")      \
      .Input("key_row_splits: int64")  \
      .Input("scale: double")          \
      .TFSC_FLOAT_ATTRS.Attr("heads: int >= 1")
#define TFSC_ATTENTION_RESULTS Input("output: T").Input("log_sums: W").Input("output_gradient: T")

struct AnyAttentionOp : Op {
  int64_t heads = Attr<int64_t>("heads");

  static std::optional<double> Scale(const Call& call) {
    const std::vector<double> scale = call.HostVector("scale");
    if (scale.size() > 1) Refuse("scale: expected one number, but got ", scale.size(), ".");
    return scale.empty() ? std::nullopt : std::optional(scale[0]);
  }

  operations::SegmentAttention Arguments(const Call& call) const {
    return {call.Get<Segments>("segments"), call.In("qkv"), heads, Scale(call)};
  }

  operations::CrossAttention CrossArguments(const Call& call) const {
    return {call.In("query"),
            call.In("key_value"),
            call.In("row_splits"),
            call.In("key_row_splits"),
            heads,
            Scale(call)};
  }
};

// The first input has so many times the output's channels.
template <int kParts>
absl::Status AttentionShapes(Shapes* c) {
  int64_t heads;
  TF_RETURN_IF_ERROR(c->GetAttr("heads", &heads));
  DimensionHandle channels;
  TF_RETURN_IF_ERROR(c->Divide(InputSize(c, 0, 1), kParts, false, &channels));
  c->set_output(0, c->Matrix(InputSize(c, 0, 0), channels));
  c->set_output(1, c->Matrix(heads, InputSize(c, 0, 0)));
  return absl::OkStatus();
}

REGISTER_OP("TfscAttention")
    .TFSC_ATTENTION_ARGUMENTS.Output("output: T")
    .Output("log_sums: W")
    .SetShapeFn(AttentionShapes<3>);

struct AttentionOp : AnyAttentionOp {
  void Run(const Call& call) const {
    operations::Attend(call.backend, Arguments(call), call.Out(0), call.Out(1));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscAttention", .HostMemory("scale"), AttentionOp);

REGISTER_OP("TfscAttentionGrad")
    .TFSC_ATTENTION_ARGUMENTS.TFSC_ATTENTION_RESULTS.Output("qkv_gradient: T")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

struct AttentionGradOp : AnyAttentionOp {
  void Run(const Call& call) const {
    operations::AttendGradient(call.backend, Arguments(call), call.In("output"),
                               call.In("log_sums"), call.In("output_gradient"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscAttentionGrad", .HostMemory("scale"), AttentionGradOp);

REGISTER_OP("TfscCrossAttention")
    .TFSC_CROSS_ATTENTION_ARGUMENTS.Output("output: T")
    .Output("log_sums: W")
    .SetShapeFn(AttentionShapes<1>);

struct CrossAttentionOp : AnyAttentionOp {
  void Run(const Call& call) const {
    operations::Attend(call.backend, CrossArguments(call), call.Out(0), call.Out(1));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscCrossAttention", .HostMemory("scale"), CrossAttentionOp);

REGISTER_OP("TfscCrossAttentionGrad")
    .TFSC_CROSS_ATTENTION_ARGUMENTS.TFSC_ATTENTION_RESULTS.Output("query_gradient: T")
    .Output("key_value_gradient: T")
    .SetShapeFn(LikeTheFirstInputs);

struct CrossAttentionGradOp : AnyAttentionOp {
  void Run(const Call& call) const {
    operations::AttendGradient(call.backend, CrossArguments(call), call.In("output"),
                               call.In("log_sums"), call.In("output_gradient"), call.Out(0),
                               call.Out(1));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscCrossAttentionGrad", .HostMemory("scale"), CrossAttentionGradOp);

}  // namespace
}  // namespace tfsc::ops
