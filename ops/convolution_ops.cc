// Convolution over a map, and its gradients. See cc/operations.h. Each of these ops is a derivative
// of one sum, so their gradients, of any order, need no other op.
#include "ops/chain.h"
#include "ops/convolution_attrs.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

#define TFSC_CONVOLUTION_ARGUMENTS                    \
  Input("features: T")                                \
      .Input("map: variant")                          \
      .Input("input_scale: W")                        \
      .Input("edge_scale: W")                         \
      .Input("output_scale: W")                       \
      .TFSC_FLOAT_ATTRS.Attr("reverse: bool = false") \
      .Attr("groups: int >= 1 = 1")                   \
      .Attr("max_temp_mem_MB: int = -1")

struct MapConvolution : Op {
  bool reverse = Attr<bool>("reverse");
  int64_t groups = Attr<int64_t>("groups");
  int64_t scratch_bytes = ScratchBytes(*this);

  operations::MapConvolution Arguments(const Call& call) const {
    return {{call.Get<Map>("map"), reverse},
            call.In("features"),
            call.In("input_scale"),
            call.In("edge_scale"),
            call.In("output_scale"),
            groups,
            scratch_bytes};
  }
};

#define TFSC_FORWARD_ARGUMENTS                           \
  TFSC_CONVOLUTION_ARGUMENTS.Input("kernel: W")          \
      .Input("bias: W")                                  \
      .Attr("transpose_kernel: bool = false")            \
      .Attr("activation: {'linear', 'relu'} = 'linear'") \
      .Output("output: T")                               \
      .SetShapeFn(ConvolvedShape)

absl::Status ConvolvedShape(Shapes* c) {
  bool transposed;
  int64_t groups;
  TF_RETURN_IF_ERROR(c->GetAttr("transpose_kernel", &transposed));
  TF_RETURN_IF_ERROR(c->GetAttr("groups", &groups));
  DimensionHandle channels = InputSize(c, 5, transposed ? 1 : 2);
  if (transposed) TF_RETURN_IF_ERROR(c->Multiply(channels, groups, &channels));
  c->set_output(0, c->Matrix(c->UnknownDim(), channels));
  for (int i = 1; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(channels));
  return absl::OkStatus();
}

REGISTER_OP("TfscConv").TFSC_FORWARD_ARGUMENTS;

struct ConvOp : MapConvolution {
  bool transpose_kernel = Attr<bool>("transpose_kernel");
  bool relu = Attr<std::string>("activation") == "relu";

  void Convolve(const Call& call, const operations::Epilogue& epilogue) const {
    operations::Convolve(call.backend, Arguments(call), {call.In("kernel"), transpose_kernel},
                         epilogue, call.Out(0));
  }

  void Run(const Call& call) const { Convolve(call, {call.In("bias"), relu}); }
};
TFSC_REGISTER_KERNEL("TfscConv", ConvOp);

// For inference only.
#define TFSC_QUANTIZED_ARGUMENTS                         \
  Input("features: T")                                   \
      .Input("map: variant")                             \
      .Input("input_scale: float")                       \
      .Input("output_scale: float")                      \
      .Input("kernel: int8")                             \
      .Input("kernel_scale: float")                      \
      .Input("bias: float")                              \
      .Attr("T: {half, bfloat16, float}")                \
      .Attr("reverse: bool = false")                     \
      .Attr("activation: {'linear', 'relu'} = 'linear'") \
      .Output("output: T")                               \
      .SetShapeFn(QuantizedShape)

absl::Status QuantizedShape(Shapes* c) {
  c->set_output(0, c->Matrix(c->UnknownDim(), InputSize(c, 4, 2)));
  return absl::OkStatus();
}

REGISTER_OP("TfscQuantizedConv").TFSC_QUANTIZED_ARGUMENTS;

struct QuantizedConvOp : Op {
  bool reverse = Attr<bool>("reverse");
  bool relu = Attr<std::string>("activation") == "relu";

  void Convolve(const Call& call, const operations::Epilogue& epilogue) const {
    operations::Convolve(call.backend,
                         {{call.Get<Map>("map"), reverse},
                          call.In("features"),
                          call.In("input_scale"),
                          {},
                          call.In("output_scale")},
                         {call.In("kernel"), false, call.In("kernel_scale")}, epilogue,
                         call.Out(0));
  }

  void Run(const Call& call) const { Convolve(call, {call.In("bias"), relu}); }
};
TFSC_REGISTER_KERNEL("TfscQuantizedConv", QuantizedConvOp);

// Made by fusion.cc. `normalization` is empty, or the four vectors of TfscBatchNorm.
#define TFSC_NORMALIZED_CHAIN(type) \
  Input("normalization: N * " type).Attr("N: int >= 0").Attr("epsilon: float").TFSC_CHAIN_ARGUMENTS

REGISTER_OP("_TfscConvChain").TFSC_FORWARD_ARGUMENTS.TFSC_NORMALIZED_CHAIN("W");
REGISTER_OP("_TfscQuantizedConvChain").TFSC_QUANTIZED_ARGUMENTS.TFSC_NORMALIZED_CHAIN("float");

template <class Head>
struct ChainOp : Head {
  float epsilon = this->template Attr<float>("epsilon");
  bool then_relu = this->template Attr<bool>("then_relu");

  void Run(const Call& call) const {
    std::optional<operations::BatchNorm> norm;
    if (std::vector<Input> given = call.InList("normalization"); !given.empty()) {
      if (given.size() != 4) Refuse("normalization: expected four vectors or none.");
      norm = {given[0], given[1], given[2], given[3], epsilon};
      norm->gamma.name = "gamma";
      norm->mean.name = "mean";
      norm->variance.name = "variance";
      norm->beta.name = "beta";
    }
    this->Convolve(call, {call.In("bias"), this->relu, norm, EndingOf(call, then_relu)});
  }
};
TFSC_REGISTER_KERNEL("_TfscConvChain", ChainOp<ConvOp>);
TFSC_REGISTER_KERNEL("_TfscQuantizedConvChain", ChainOp<QuantizedConvOp>);

// Made by fusion.cc, for a TfscBatchNorm in training that has these two inputs.
REGISTER_OP("_TfscConvMoments")
    .TFSC_FORWARD_ARGUMENTS.Input("mean: W")
    .Input("variance: W")
    .Output("used_mean: W")
    .Output("used_variance: W");

struct ConvMomentsOp : ConvOp {
  void Run(const Call& call) const {
    operations::ConvolveWithMoments(
        call.backend, Arguments(call), {call.In("kernel"), transpose_kernel}, call.In("bias"), relu,
        call.In("mean"), call.In("variance"), call.Out(0), call.Out(1), call.Out(2));
  }
};
TFSC_REGISTER_KERNEL("_TfscConvMoments", ConvMomentsOp);

REGISTER_OP("TfscConvKernelGrad")
    .TFSC_CONVOLUTION_ARGUMENTS.Input("output_gradient: T")
    .Output("kernel_gradient: W")
    .SetShapeFn([](Shapes* c) {
      int64_t groups;
      TF_RETURN_IF_ERROR(c->GetAttr("groups", &groups));
      DimensionHandle depth;
      TF_RETURN_IF_ERROR(c->Divide(InputSize(c, 0, 1), groups, false, &depth));
      c->set_output(0, c->MakeShape({c->UnknownDim(), depth, InputSize(c, 5, 1)}));
      return absl::OkStatus();
    });

struct ConvKernelGradOp : MapConvolution {
  void Run(const Call& call) const {
    operations::FilterGradient(call.backend, Arguments(call), call.In("output_gradient"),
                               call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscConvKernelGrad", ConvKernelGradOp);

// The result does not depend on the values of `edge_scale`; it is empty if that is.
REGISTER_OP("TfscConvEdgeGrad")
    .TFSC_CONVOLUTION_ARGUMENTS.Input("kernel: W")
    .Input("output_gradient: T")
    .Attr("transpose_kernel: bool = false")
    .Output("edge_gradient: W")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->input(3));
      return absl::OkStatus();
    });

struct ConvEdgeGradOp : MapConvolution {
  bool transpose_kernel = Attr<bool>("transpose_kernel");

  void Run(const Call& call) const {
    operations::EdgeScaleGradient(call.backend, Arguments(call),
                                  {call.In("kernel"), transpose_kernel}, call.In("output_gradient"),
                                  call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscConvEdgeGrad", ConvEdgeGradOp);

}  // namespace
}  // namespace tfsc::ops
