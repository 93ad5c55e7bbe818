// The op that lets an input pipeline build maps before the step that reads them.
#include "ops/kernel.h"
#include "ops/shapes.h"

namespace tfsc::ops {
namespace {

// Builds what a convolution, or else a reduction, needs of `map`, and passes `manager` on. The map
// stays in the manager's memo. An op without this output would be pruned from the graph.
REGISTER_OP("TfscPrebuild")
    .Input("manager: variant")
    .Input("map: variant")
    .Attr("convolution: bool")
    .Attr("reverse: bool = false")
    .Output("same_manager: variant")
    .SetShapeFn(ScalarShape);

struct PrebuildOp : Op {
  bool convolution = Attr<bool>("convolution");
  bool reverse = Attr<bool>("reverse");

  void Run(const Call& call) const {
    call.Get<Manager>("manager");
    operations::Prebuild(call.backend, {call.Get<Map>("map"), reverse}, convolution);
    call.Forward(0, "manager");
  }
};
TFSC_REGISTER_KERNEL("TfscPrebuild", PrebuildOp);

}  // namespace
}  // namespace tfsc::ops
