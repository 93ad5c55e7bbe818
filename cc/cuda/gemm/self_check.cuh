// No real GPU has proved the kernels on tensor cores. So each runs a tiny case before its first
// real one on a device, which costs a few launches and one wait.
#pragma once

#include "cc/cuda/backend.h"

namespace tfsc::cuda {

enum class Family { kConvolution, kFilterGradient, kAttention };

// For the family's kernels of this type whose tiles have this width. Throws if they are wrong.
void CheckAtFirstUse(CudaBackend& backend, Family family, FloatType type, int width);

}  // namespace tfsc::cuda
