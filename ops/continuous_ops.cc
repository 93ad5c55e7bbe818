// Continuous convolution. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

REGISTER_OP("TfscListMap")
    .Input("neighbors_index: I")
    .Input("neighbors_row_splits: int64")
    .Input("inputs: int64")
    .Attr("I: {int32, int64}")
    .Output("map: variant")
    .SetShapeFn(ScalarShape);

struct ListMapOp : Op {
  void Run(const Call& call) const {
    call.OutHandle(
        0, operations::MakeListMap(call.backend, call.In("neighbors_index"),
                                   call.In("neighbors_row_splits"), call.HostScalar("inputs")));
  }
};
TFSC_REGISTER_KERNEL_WITH("TfscListMap", .HostMemory("inputs"), ListMapOp);

// Only the shape of `filters` is read.
#define TFSC_PLACE_ARGUMENTS                                                                  \
  Input("map: variant")                                                                       \
      .Input("filters: T")                                                                    \
      .Input("inp_positions: double")                                                         \
      .Input("out_positions: double")                                                         \
      .Input("extents: double")                                                               \
      .Input("offset: double")                                                                \
      .Attr("T: {float, double}")                                                             \
      .Attr("mapping: {'identity', 'ball_to_cube_radial', 'ball_to_cube_volume_preserving'}") \
      .Attr("align_corners: bool")                                                            \
      .Attr("transposed: bool")

absl::Status RowsOfThree(Shapes* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Matrix(c->UnknownDim(), 3));
  return absl::OkStatus();
}

REGISTER_OP("TfscFilterCoordinates")
    .TFSC_PLACE_ARGUMENTS.Output("coordinates: T")
    .SetShapeFn(RowsOfThree);

REGISTER_OP("TfscFilterCoordinatesGrad")
    .TFSC_PLACE_ARGUMENTS.Input("coordinates_gradient: T")
    .Output("inp_positions_gradient: double")
    .Output("out_positions_gradient: double")
    .Output("extents_gradient: double")
    .SetShapeFn(RowsOfThree);

template <bool kGradient>
struct FilterCoordinatesOp : Op {
  Mapping mapping =
      Choice<Mapping>("mapping", {{"identity", Mapping::kIdentity},
                                  {"ball_to_cube_radial", Mapping::kRadial},
                                  {"ball_to_cube_volume_preserving", Mapping::kVolumePreserving}});
  bool align_corners = Attr<bool>("align_corners");
  bool transposed = Attr<bool>("transposed");

  void Run(const Call& call) const {
    const operations::PairPlaces places{call.Get<Map>("map"),
                                        call.In("filters").shape,
                                        call.In("inp_positions"),
                                        call.In("out_positions"),
                                        call.In("extents"),
                                        call.In("offset"),
                                        mapping,
                                        align_corners,
                                        transposed};
    if (kGradient) {
      operations::PlacePairsGradient(call.backend, places, call.In("coordinates_gradient"),
                                     call.Out(0), call.Out(1), call.Out(2));
    } else {
      operations::PlacePairs(call.backend, places, call.Out(0).type(), call.Out(0));
    }
  }
};
TFSC_REGISTER_KERNEL("TfscFilterCoordinates", FilterCoordinatesOp<false>);
TFSC_REGISTER_KERNEL("TfscFilterCoordinatesGrad", FilterCoordinatesOp<true>);

#define TFSC_CONTINUOUS_ARGUMENTS       \
  Input("map: variant")                 \
      .Input("filters: T")              \
      .Input("inp_features: T")         \
      .Input("coordinates: T")          \
      .Input("neighbors_importance: T") \
      .Attr("T: {float, double}")       \
      .Attr("interpolation: {'linear', 'linear_border', 'nearest_neighbor'}")

struct InterpolatedOp : Op {
  Interpolation interpolation =
      Choice<Interpolation>("interpolation", {{"linear", Interpolation::kLinear},
                                              {"linear_border", Interpolation::kLinearBorder},
                                              {"nearest_neighbor", Interpolation::kNearest}});

  operations::InterpolatedConvolution Arguments(const Call& call, bool reverse = false) const {
    return {{call.Get<Map>("map"), reverse}, call.In("filters"),
            call.In("inp_features"),         call.In("coordinates"),
            call.In("neighbors_importance"), interpolation};
  }
};

REGISTER_OP("TfscContinuousConv")
    .TFSC_CONTINUOUS_ARGUMENTS.Attr("reverse: bool = false")
    .Output("output: T")
    .SetShapeFn([](Shapes* c) {
      bool reverse = false;
      TF_RETURN_IF_ERROR(c->GetAttr("reverse", &reverse));
      c->set_output(0, c->Matrix(c->UnknownDim(), InputSize(c, 1, reverse ? 3 : 4)));
      return absl::OkStatus();
    });

struct ContinuousConvOp : InterpolatedOp {
  bool reverse = Attr<bool>("reverse");

  void Run(const Call& call) const {
    operations::ConvolveInterpolated(call.backend, Arguments(call, reverse), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscContinuousConv", ContinuousConvOp);

REGISTER_OP("TfscContinuousConvFilterGrad")
    .TFSC_CONTINUOUS_ARGUMENTS.Input("output_gradient: T")
    .Output("filter_gradient: T")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->input(1));
      return absl::OkStatus();
    });

struct ContinuousFilterGradOp : InterpolatedOp {
  void Run(const Call& call) const {
    operations::InterpolatedFilterGradient(call.backend, Arguments(call),
                                           call.In("output_gradient"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscContinuousConvFilterGrad", ContinuousFilterGradOp);

REGISTER_OP("TfscContinuousConvEdgeGrad")
    .TFSC_CONTINUOUS_ARGUMENTS.Input("output_gradient: T")
    .Output("importance_gradient: T")
    .Output("coordinates_gradient: T")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(InputSize(c, 3, 0)));
      c->set_output(1, c->input(3));
      return absl::OkStatus();
    });

struct ContinuousEdgeGradOp : InterpolatedOp {
  void Run(const Call& call) const {
    operations::InterpolatedEdgeGradients(call.backend, Arguments(call), call.In("output_gradient"),
                                          call.Out(0), call.Out(1));
  }
};
TFSC_REGISTER_KERNEL("TfscContinuousConvEdgeGrad", ContinuousEdgeGradOp);

}  // namespace
}  // namespace tfsc::ops
