// Reductions over a map. See cc/operations.h.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

using operations::Combine;
using operations::Reduce;

struct MapReduction : Op {
  bool reverse = Attr<bool>("reverse");

  operations::DirectedMap Over(const Call& call) const { return {call.Get<Map>("map"), reverse}; }
};

REGISTER_OP("TfscReduce")
    .Input("features: T")
    .Input("map: variant")
    .Input("edge_scale: W")
    .TFSC_FLOAT_ATTRS.Attr("reverse: bool = false")
    .Attr("reduce: {'sum', 'mean', 'share', 'max'} = 'sum'")
    .Output("output: T")
    .SetShapeFn(SameChannels);

struct ReduceOp : MapReduction {
  Reduce how = Choice<Reduce>("reduce", {{"sum", Reduce::kSum},
                                         {"mean", Reduce::kMean},
                                         {"share", Reduce::kShare},
                                         {"max", Reduce::kMax}});

  void Run(const Call& call) const {
    operations::ReduceOver(call.backend, Over(call), call.In("features"), call.In("edge_scale"),
                           how, call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscReduce", ReduceOp);

REGISTER_OP("TfscEdgeDots")
    .Input("features: T")
    .Input("map: variant")
    .Input("output_gradient: T")
    .TFSC_FLOAT_ATTRS.Attr("reverse: bool = false")
    .Output("dots: W")
    .SetShapeFn(UnknownVectors);

struct EdgeDotsOp : MapReduction {
  void Run(const Call& call) const {
    operations::EdgeDots(call.backend, Over(call), call.In("features"), call.In("output_gradient"),
                         call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscEdgeDots", EdgeDotsOp);

REGISTER_OP("TfscRouteByMax")
    .Input("values: T")
    .Input("map: variant")
    .Input("features: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("reverse: bool = false")
    .Attr("adjoint: bool = false")
    .Output("output: T")
    .SetShapeFn(SameChannels);

struct RouteByMaxOp : MapReduction {
  bool adjoint = Attr<bool>("adjoint");

  void Run(const Call& call) const {
    operations::RouteByMax(call.backend, Over(call), call.In("features"), call.In("values"),
                           adjoint, call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscRouteByMax", RouteByMaxOp);

REGISTER_OP("TfscCombine")
    .Input("features: N * T")
    .Input("maps: N * variant")
    .Attr("N: int >= 1")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("combine: {'add', 'subtract', 'concatenate'}")
    .Output("output: T")
    .SetShapeFn([](Shapes* c) {
      std::string combine;
      TF_RETURN_IF_ERROR(c->GetAttr("combine", &combine));
      DimensionHandle channels = InputSize(c, 0, 1);
      for (int i = 1; combine == "concatenate" && i < c->num_inputs() / 2; ++i) {
        TF_RETURN_IF_ERROR(c->Add(channels, InputSize(c, i, 1), &channels));
      }
      c->set_output(0, c->Matrix(c->UnknownDim(), channels));
      return absl::OkStatus();
    });

struct CombineOp : Op {
  Combine how = Choice<Combine>("combine", {{"add", Combine::kAdd},
                                            {"subtract", Combine::kSubtract},
                                            {"concatenate", Combine::kConcatenate}});

  void Run(const Call& call) const {
    operations::CombineSums(call.backend, call.GetList<Map>("maps"), call.InList("features"), how,
                            call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscCombine", CombineOp);

// The sum over rows. TensorFlow's own changes with the number of threads.
REGISTER_OP("TfscColumnSums")
    .Input("features: T")
    .TFSC_FLOAT_ATTRS.Output("sums: W")
    .SetShapeFn([](Shapes* c) {
      c->set_output(0, c->Vector(InputSize(c, 0, 1)));
      return absl::OkStatus();
    });

struct ColumnSumsOp : Op {
  void Run(const Call& call) const {
    operations::SumColumns(call.backend, call.In("features"), call.Out(0));
  }
};
TFSC_REGISTER_KERNEL("TfscColumnSums", ColumnSumsOp);

}  // namespace
}  // namespace tfsc::ops
