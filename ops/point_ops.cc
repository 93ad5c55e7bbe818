// Ops that tie continuous positions to voxels. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

// A point cloud, and the manager of its voxels. `voxel_size` is an input because a float attr
// would be rounded to float32.
REGISTER_OP("TfscPoints")
    .Input("positions: double")
    .Input("batch_index: I")
    .Input("voxel_size: double")
    .Attr("I: {int32, int64}")
    .Output("points: variant")
    .Output("manager: variant")
    .SetShapeFn([](Shapes* c) {
      c->set_output(1, c->Scalar());
      return ScalarShape(c);
    });

struct PointsOp : Op {
  void Run(const Call& call) const {
    const auto cloud = operations::MakePointCloud(
        call.backend, call.In("positions"), call.In("batch_index"), call.HostVector("voxel_size"));
    call.OutHandle(0, cloud);
    call.OutHandle(1, operations::VoxelsOf(*cloud));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscPoints", .HostMemory("voxel_size"), PointsOp);

REGISTER_OP("TfscPointMap")
    .Input("points: variant")
    .Input("manager: variant")
    .Attr("tensor_stride: list(int)")
    .Attr("linear: bool = false")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct PointMapOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");
  bool linear = Attr<bool>("linear");

  void Run(const Call& call) const {
    call.OutHandle(0, operations::MakePointMap(call.backend, call.Get<PointCloud>("points"),
                                               call.Get<Manager>("manager"), stride, linear));
  }
};
TFSC_REGISTER_KERNEL("TfscPointMap", PointMapOp);

// [N, 2^D] multilinear weights. They come from the cloud's memo: `scaled_positions`, the positions
// in cells, is there for the gradient to flow to.
REGISTER_OP("TfscCornerWeights")
    .Input("points: variant")
    .Input("scaled_positions: double")
    .Attr("tensor_stride: list(int)")
    .Attr("W: {float, double}")
    .Output("weights: W")
    .SetShapeFn([](Shapes* c) {
      const int64_t rank = c->Value(InputSize(c, 1, 1));
      const int64_t corners = rank >= 0 && rank <= kMaxRank ? 1 << rank : Shapes::kUnknownDim;
      c->set_output(0, c->Matrix(InputSize(c, 1, 0), corners));
      return absl::OkStatus();
    });

struct CornerWeightsOp : Op {
  Stride stride = Attr<Stride>("tensor_stride");

  void Run(const Call& call) const {
    operations::GetCornerWeights(call.backend, call.Get<PointCloud>("points"), stride,
                                 call.In("scaled_positions"), call.Out(0).type(), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscCornerWeights", CornerWeightsOp);

}  // namespace
}  // namespace tfsc::ops
