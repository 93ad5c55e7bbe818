// For check_instructions.py. This header needs no CUDA toolkit.
#pragma once

#include "cc/cuda/backend.h"

namespace tfsc::cuda {

enum class Instruction {
  kFloat16,
  kShallowFloat16,
  kBfloat16,
  kTf32,
  kLoadMatrices,
  kLoadMatricesTransposed,
  kLoadWord
};

// `given` has two operands of [32 lanes, 4 words], and `results` one. A product adds to the
// results. For a load, each lane puts the first operand where the second points, and then points
// there.
void RunInstruction(CudaBackend& backend, Instruction instruction, const void* given,
                    void* results);

}  // namespace tfsc::cuda
