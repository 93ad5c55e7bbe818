// Layer normalisation and GELU. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_LAYER_NORM_ARGUMENTS \
  Input("features: T").Input("gamma: W").TFSC_FLOAT_ATTRS.Attr("epsilon: float")

REGISTER_OP("TfscLayerNorm")
    .TFSC_LAYER_NORM_ARGUMENTS.Input("beta: W")
    .Output("output: T")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

struct LayerNormOp : Op {
  float epsilon = Attr<float>("epsilon");

  void Run(const Call& call) const {
    operations::NormalizeLayer(call.backend, call.In("features"), call.In("gamma"), call.In("beta"),
                               epsilon, call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscLayerNorm", LayerNormOp);

REGISTER_OP("TfscLayerNormGrad")
    .TFSC_LAYER_NORM_ARGUMENTS.Input("output_gradient: T")
    .Output("features_gradient: T")
    .Output("gamma_gradient: W")
    .Output("beta_gradient: W")
    .SetShapeFn(FeaturesAndTwoVectors);

struct LayerNormGradOp : Op {
  float epsilon = Attr<float>("epsilon");

  void Run(const Call& call) const {
    operations::NormalizeLayerGradient(call.backend, call.In("features"), call.In("gamma"), epsilon,
                                       call.In("output_gradient"), call.Out(0), call.Out(1),
                                       call.Out(2));
  }
};
TFSC_REGISTER_KERNEL("TfscLayerNormGrad", LayerNormGradOp);

REGISTER_OP("TfscGelu")
    .Input("features: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Output("output: T")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

struct GeluOp : Op {
  void Run(const Call& call) const {
    operations::Gelu(call.backend, call.In("features"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscGelu", GeluOp);

REGISTER_OP("TfscGeluGrad")
    .Input("features: T")
    .Input("output_gradient: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Output("features_gradient: T")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

struct GeluGradOp : Op {
  void Run(const Call& call) const {
    operations::GeluGradient(call.backend, call.In("features"), call.In("output_gradient"),
                             call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscGeluGrad", GeluGradOp);

}  // namespace
}  // namespace tfsc::ops
