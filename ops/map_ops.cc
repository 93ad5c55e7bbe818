// Ops that make maps and read them out. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

REGISTER_OP("TfscKernelMap")
    .Input("in_manager: variant")
    .Input("out_manager: variant")
    .Attr("in_stride: list(int)")
    .Attr("out_stride: list(int)")
    .Attr("offsets: list(int)")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct KernelMapOp : Op {
  Stride in_stride = Attr<Stride>("in_stride");
  Stride out_stride = Attr<Stride>("out_stride");
  Offsets offsets = Attr<Offsets>("offsets");

  void Run(const Call& call) const {
    Manager &in = call.Get<Manager>("in_manager"), &out = call.Get<Manager>("out_manager");
    call.OutHandle(
        0, operations::MakeKernelMap(call.backend, in, in_stride, out, out_stride, offsets));
  }
};
TFSC_REGISTER_KERNEL("TfscKernelMap", KernelMapOp);

REGISTER_OP("TfscAlignment")
    .Input("in_manager: variant")
    .Input("out_manager: variant")
    .Attr("tensor_stride: list(int)")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct AlignmentOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    Manager &in = call.Get<Manager>("in_manager"), &out = call.Get<Manager>("out_manager");
    call.OutHandle(0, operations::MakeAlignment(call.backend, in, out, stride));
  }
};
TFSC_REGISTER_KERNEL("TfscAlignment", AlignmentOp);

REGISTER_OP("TfscBatchMap")
    .Input("manager: variant")
    .Attr("tensor_stride: list(int)")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct BatchMapOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::MakeBatchMap(call.backend, call.Get<Manager>("manager"), stride));
  }
};
TFSC_REGISTER_KERNEL("TfscBatchMap", BatchMapOp);

REGISTER_OP("TfscGatherMap")
    .Input("rows: I")
    .Input("inputs: int64")
    .Attr("I: {int32, int64}")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct GatherMapOp : Op {
  void Run(const Call& call) const {
    call.OutHandle(
        0, operations::MakeGatherMap(call.backend, call.In("rows"), call.HostScalar("inputs")));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscGatherMap", .HostMemory("inputs"), GatherMapOp);

REGISTER_OP("TfscIdentityMap").Input("rows: int64").Output("map: variant").SetShapeFn(ScalarShape);

struct IdentityMapOp : Op {
  void Run(const Call& call) const {
    call.OutHandle(0, operations::MakeIdentityMap(call.backend, call.HostScalar("rows")));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscIdentityMap", .HostMemory("rows"), IdentityMapOp);

REGISTER_OP("TfscMapLists")
    .Input("map: variant")
    .Attr("reverse: bool = false")
    .Output("neighbors_index: int32")
    .Output("neighbors_kernel_index: int32")
    .Output("neighbors_row_splits: int64")
    .SetShapeFn(UnknownVectors);

struct MapListsOp : Op {
  bool reverse = Attr<bool>("reverse");

  void Run(const Call& call) const {
    operations::GetLists(call.backend, {call.Get<Map>("map"), reverse}, call.Out(0), call.Out(1),
                         call.Out(2));
  }
};
TFSC_REGISTER_KERNEL("TfscMapLists", MapListsOp);

}  // namespace
}  // namespace tfsc::ops
