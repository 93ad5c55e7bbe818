// Ops on explicit neighbour lists, with Open3D's arguments. See cc/operations.h.
#include "ops/convolution_attrs.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_LIST_ARGUMENTS                       \
  Input("neighbors_index: I")                     \
      .Input("neighbors_kernel_index: K")         \
      .Input("neighbors_importance: W")           \
      .Input("neighbors_row_splits: int64")       \
      .TFSC_FLOAT_ATTRS.Attr("I: {int32, int64}") \
      .Attr("K: {uint8, int16, int32}")           \
      .Attr("normalize: bool = false")            \
      .Attr("max_temp_mem_MB: int >= 0 = 64")

template <int kRowSplits>
absl::Status ListOutputShape(Shapes* c) {
  c->set_output(0, c->Matrix(RowsOfSplits(c, kRowSplits), InputSize(c, 0, -1)));
  c->set_output(1, c->Scalar());
  return absl::OkStatus();
}

absl::Status ListFilterShape(Shapes* c) {
  c->set_output(0, c->input(0));
  c->set_output(1, c->Scalar());
  return absl::OkStatus();
}

REGISTER_OP("TfscSparseConv")
    .Input("filters: W")
    .Input("inp_features: T")
    .Input("inp_importance: W")
    .TFSC_LIST_ARGUMENTS.Output("out_features: T")
    .Output("map: variant")
    .SetShapeFn(ListOutputShape<6>);

REGISTER_OP("TfscSparseConvBackpropFilter")
    .Input("filters: W")
    .Input("inp_features: T")
    .Input("inp_importance: W")
    .TFSC_LIST_ARGUMENTS.Input("out_features_gradient: T")
    .Output("filter_backprop: W")
    .Output("map: variant")
    .SetShapeFn(ListFilterShape);

REGISTER_OP("TfscSparseConvTranspose")
    .Input("filters: W")
    .Input("out_importance: W")
    .Input("inp_features: T")
    .Input("inp_neighbors_importance_sum: W")
    .Input("inp_neighbors_row_splits: int64")
    .TFSC_LIST_ARGUMENTS.Output("out_features: T")
    .Output("map: variant")
    .SetShapeFn(ListOutputShape<8>);

REGISTER_OP("TfscSparseConvTransposeBackpropFilter")
    .Input("filters: W")
    .Input("out_importance: W")
    .Input("inp_features: T")
    .Input("inp_neighbors_importance_sum: W")
    .Input("inp_neighbors_row_splits: int64")
    .TFSC_LIST_ARGUMENTS.Input("out_features_gradient: T")
    .Output("filter_backprop: W")
    .Output("map: variant")
    .SetShapeFn(ListFilterShape);

template <bool kTransposed, bool kFilterGradient>
struct ListConvOp : Op {
  bool normalize = Attr<bool>("normalize");
  int64_t scratch_bytes = ScratchBytes(*this);

  void Run(const Call& call) const {
    operations::ListConvolution conv{call.In("filters"),
                                     call.In("inp_features"),
                                     call.In("neighbors_index"),
                                     call.In("neighbors_kernel_index"),
                                     call.In("neighbors_importance"),
                                     call.In("neighbors_row_splits"),
                                     call.In(kTransposed ? "out_importance" : "inp_importance"),
                                     std::nullopt,
                                     normalize,
                                     scratch_bytes};
    if (kTransposed) {
      conv.transposed = {call.In("inp_neighbors_importance_sum"),
                         call.In("inp_neighbors_row_splits")};
    }
    call.OutHandle(1, kFilterGradient
                          ? operations::ListFilterGradient(
                                call.backend, conv, call.In("out_features_gradient"), call.Out(0))
                          : operations::ConvolveLists(call.backend, conv, call.Out(0)));
  }
};
TFSC_REGISTER_KERNEL("TfscSparseConv", ListConvOp<false, false>);
TFSC_REGISTER_KERNEL("TfscSparseConvBackpropFilter", ListConvOp<false, true>);
TFSC_REGISTER_KERNEL("TfscSparseConvTranspose", ListConvOp<true, false>);
TFSC_REGISTER_KERNEL("TfscSparseConvTransposeBackpropFilter", ListConvOp<true, true>);

REGISTER_OP("TfscInvertNeighborsList")
    .Input("num_points: int64")
    .Input("inp_neighbors_index: I")
    .Input("inp_neighbors_row_splits: int64")
    .Input("inp_neighbors_attributes: A")
    .Attr("I: {int32, int64}")
    .Attr("A: realnumbertype")
    .Output("neighbors_index: I")
    .Output("neighbors_row_splits: int64")
    .Output("neighbors_attributes: A")
    .Output("source: int32")
    .SetShapeFn([](Shapes* c) {
      const tf::Tensor* points = c->input_tensor(0);
      const int64_t rows = points && points->dims() == 0 ? points->scalar<int64_t>()() : -1;
      c->set_output(0, c->Vector(InputSize(c, 1, 0)));
      c->set_output(1, c->Vector(rows >= 0 && rows <= kMaxRows ? rows + 1 : Shapes::kUnknownDim));
      c->set_output(2, c->input(3));
      c->set_output(3, c->output(0));
      return absl::OkStatus();
    });

struct InvertNeighborsListOp : Op {
  void Run(const Call& call) const {
    operations::InvertLists(call.backend, call.HostScalar("num_points"),
                            call.In("inp_neighbors_index"), call.In("inp_neighbors_row_splits"),
                            call.In("inp_neighbors_attributes"),
                            {call.Out(0), call.Out(1), call.Out(2), call.Out(3)});
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscInvertNeighborsList", .HostMemory("num_points"),
                          InvertNeighborsListOp);

REGISTER_OP("TfscReduceSubarraysSum")
    .Input("values: T")
    .Input("row_splits: int64")
    .Attr("T: {int32, int64, float, double}")
    .Output("sums: T")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(RowsOfSplits(c, 1)));
      return absl::OkStatus();
    });

struct ReduceSubarraysSumOp : Op {
  void Run(const Call& call) const {
    operations::SumRanges(call.backend, call.In("values"), call.In("row_splits"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscReduceSubarraysSum", ReduceSubarraysSumOp);

}  // namespace
}  // namespace tfsc::ops
