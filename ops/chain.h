// The end of the ops that fusion.cc makes: an optional residual, then an optional ReLU.
#pragma once

#include "ops/kernel.h"

namespace tfsc::ops {

#define TFSC_CHAIN_ARGUMENTS Input("residual: R * T").Attr("R: int >= 0").Attr("then_relu: bool")

inline operations::Ending EndingOf(const Call& call, bool relu) {
  const std::vector<Input> residuals = call.InList("residual", "operands");
  return {residuals.empty() ? std::nullopt : std::optional(residuals[0]), relu};
}

}  // namespace tfsc::ops
