// The instruction sets that the vector code is compiled for, and the choice among them.
#pragma once

#include <string>
#include <vector>

#include "cc/cpu/integer_kernels.h"

#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define TFSC_HAS_AVX_VNNI
#endif

namespace tfsc::cpu {

struct InstructionSet {
  const char* name;
  const Kernels<float>* float16;
  const Kernels<float>* bfloat16;
  const Kernels<float>* float32;
  const Kernels<double>* float64;
  const IntegerKernels* int8;
};

// Those that this processor can run, fastest first.
std::vector<const InstructionSet*> AvailableInstructionSets();

const InstructionSet& InstructionSetNamed(const std::string& name);

// The fastest, unless the environment variable TFSC_INSTRUCTION_SET names another.
const InstructionSet& DefaultInstructionSet();

}  // namespace tfsc::cpu
