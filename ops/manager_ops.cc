// Ops that make coordinate managers and ask them about their voxels. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

REGISTER_OP("TfscManager")
    .Input("coordinates: I")
    .Input("batch_size: int64")
    .Attr("I: {int32, int64}")
    .Attr("tensor_stride: list(int)")
    .Attr("merge_duplicates: bool = false")
    .Output("manager: variant")
    .Output("rows: int32")
    .SetShapeFn([](Shapes* c) {
      c->set_output(1, c->Vector(InputSize(c, 0, 0)));
      return ScalarShape(c);
    });

struct ManagerOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");
  bool merge_duplicates = Attr<bool>("merge_duplicates");

  void Run(const Call& call) const {
    call.OutHandle(
        0, operations::MakeManager(call.backend, call.In("coordinates"), stride,
                                   call.HostScalar("batch_size"), merge_duplicates, call.Out(1)));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscManager", .HostMemory("batch_size"), ManagerOp);

REGISTER_OP("TfscCoordinates")
    .Input("manager: variant")
    .Attr("tensor_stride: list(int)")
    .Output("coordinates: int32")
    .SetShapeFn([](Shapes* c) {
      Stride stride;
      TF_RETURN_IF_ERROR(c->GetAttr("tensor_stride", &stride));
      const int64_t columns = stride.empty() ? Shapes::kUnknownDim : 1 + stride.size();
      c->set_output(0, c->Matrix(c->UnknownDim(), columns));
      return absl::OkStatus();
    });

struct CoordinatesOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    operations::GetCoordinates(call.backend, call.Get<Manager>("manager"), stride, call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscCoordinates", CoordinatesOp);

// On a GPU, TensorFlow's Shape op would bring all the coordinates to the host to count them.
REGISTER_OP("TfscVoxelCount")
    .Input("manager: variant")
    .Attr("tensor_stride: list(int)")
    .Output("count: int64")
    .SetShapeFn(ScalarShape);

struct VoxelCountOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    call.OutScalar<int64_t>(
        0, operations::CountVoxels(call.backend, call.Get<Manager>("manager"), stride));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscVoxelCount", .HostMemory("count"), VoxelCountOp);

REGISTER_OP("TfscBatchSize")
    .Input("manager: variant")
    .Output("batch_size: int32")
    .SetShapeFn(ScalarShape);

struct BatchSizeOp : Op {
  void Run(const Call& call) const {
    call.OutScalar<int32_t>(0, operations::BatchSize(call.Get<Manager>("manager")));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscBatchSize", .HostMemory("batch_size"), BatchSizeOp);

REGISTER_OP("TfscFind")
    .Input("manager: variant")
    .Input("coordinates: I")
    .Attr("I: {int32, int64}")
    .Attr("tensor_stride: list(int)")
    .Output("rows: int32")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(InputSize(c, 1, 0)));
      return absl::OkStatus();
    });

struct FindOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    operations::FindRows(call.backend, call.Get<Manager>("manager"), stride, call.In("coordinates"),
                         call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscFind", FindOp);

REGISTER_OP("TfscParentRows")
    .Input("manager: variant")
    .Attr("in_stride: list(int)")
    .Attr("out_stride: list(int)")
    .Output("rows: int32")
    .SetShapeFn(UnknownVectors);

struct ParentRowsOp : Op {
  Stride in_stride = Attr<Stride>("in_stride");
  Stride out_stride = Attr<Stride>("out_stride");

  void Run(const Call& call) const {
    operations::FindParentRows(call.backend, call.Get<Manager>("manager"), in_stride, out_stride,
                               call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscParentRows", ParentRowsOp);

REGISTER_OP("TfscExpand")
    .Input("manager: variant")
    .Attr("in_stride: list(int)")
    .Attr("out_stride: list(int)")
    .Attr("offsets: list(int)")
    .Attr("out_shape: list(int) = []")
    .Output("expanded: variant")
    .SetShapeFn(ScalarShape);

struct ExpandOp : Op {
  Stride in_stride = Attr<Stride>("in_stride");
  Stride out_stride = Attr<Stride>("out_stride");
  Offsets offsets = Attr<Offsets>("offsets");
  std::vector<int64_t> out_shape = Attr<std::vector<int64_t>>("out_shape");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::Expand(call.backend, call.Get<Manager>("manager"), in_stride,
                                         out_stride, offsets, out_shape));
  }
};
TFSC_REGISTER_KERNEL("TfscExpand", ExpandOp);

REGISTER_OP("TfscUnion")
    .Input("managers: N * variant")
    .Attr("N: int >= 1")
    .Attr("tensor_stride: list(int)")
    .Output("united: variant")
    .SetShapeFn(ScalarShape);

struct UnionOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::Unite(call.backend, call.GetList<Manager>("managers"), stride));
  }
};
TFSC_REGISTER_KERNEL("TfscUnion", UnionOp);

}  // namespace
}  // namespace tfsc::ops
