// Batch normalisation, and the residual addition that often follows it. See cc/operations.h.
#include "ops/chain.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_BATCH_NORM_ARGUMENTS              \
  Input("features: T")                         \
      .Input("gamma: W")                       \
      .Input("mean: W")                        \
      .Input("variance: W")                    \
      .Input("beta: W")                        \
      .TFSC_FLOAT_ATTRS.Attr("epsilon: float") \
      .Attr("training: bool")                  \
      .Attr("activation: {'linear', 'relu'} = 'linear'")

struct BatchNorm : Op {
  float epsilon = Attr<float>("epsilon");
  bool training = Attr<bool>("training");
  bool relu = Attr<std::string>("activation") == "relu";

  operations::BatchNorm Vectors(const Call& call) const {
    return {call.In("gamma"), call.In("mean"), call.In("variance"), call.In("beta"), epsilon};
  }
};

#define TFSC_NORMALIZE_ARGUMENTS                \
  TFSC_BATCH_NORM_ARGUMENTS.Output("output: T") \
      .Output("used_mean: W")                   \
      .Output("used_variance: W")               \
      .SetShapeFn(FeaturesAndTwoVectors)

REGISTER_OP("TfscBatchNorm").TFSC_NORMALIZE_ARGUMENTS;

struct BatchNormOp : BatchNorm {
  void Run(const Call& call) const { Normalize(call, {std::nullopt, relu}); }

  void Normalize(const Call& call, const operations::Ending& ending) const {
    operations::Normalize(call.backend, call.In("features"), Vectors(call), training, ending,
                          call.Out(0), call.Out(1), call.Out(2));
  }
};
TFSC_REGISTER_KERNEL("TfscBatchNorm", BatchNormOp);

// Made by fusion.cc.
REGISTER_OP("_TfscBatchNormChain").TFSC_NORMALIZE_ARGUMENTS.TFSC_CHAIN_ARGUMENTS;

struct BatchNormChainOp : BatchNormOp {
  bool then_relu = Attr<bool>("then_relu");

  void Run(const Call& call) const { Normalize(call, EndingOf(call, then_relu)); }
};
TFSC_REGISTER_KERNEL("_TfscBatchNormChain", BatchNormChainOp);

// Unlike AddV2 it never broadcasts, which is what lets fusion.cc take it for a residual.
REGISTER_OP("TfscAdd")
    .Input("features: T")
    .Input("residual: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Output("output: T")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

struct AddOp : Op {
  void Run(const Call& call) const {
    operations::Add(call.backend, call.In("features", "operands"), call.In("residual", "operands"),
                    call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscAdd", AddOp);

REGISTER_OP("TfscBatchNormGrad")
    .TFSC_BATCH_NORM_ARGUMENTS.Input("output_gradient: T")
    .Output("features_gradient: T")
    .Output("gamma_gradient: W")
    .Output("beta_gradient: W")
    .SetShapeFn(FeaturesAndTwoVectors);

struct BatchNormGradOp : BatchNorm {
  void Run(const Call& call) const {
    operations::NormalizeGradient(call.backend, call.In("features"), Vectors(call), training, relu,
                                  call.In("output_gradient"), call.Out(0), call.Out(1),
                                  call.Out(2));
  }
};
TFSC_REGISTER_KERNEL("TfscBatchNormGrad", BatchNormGradOp);

}  // namespace
}  // namespace tfsc::ops
