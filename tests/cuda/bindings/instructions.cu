// Runs single instructions of ptx.cuh in one warp, so that a check can see each lane's registers.
#include "tests/cuda/bindings/instructions.h"

#include "cc/cuda/ptx.cuh"

namespace tfsc::cuda {
namespace {

using Words = Pack<uint32_t, 4>;
constexpr int kPitch = 128;  // the most by which the lanes' addresses may differ

__global__ void RunInWarp(Instruction instruction, const Words* given, Words* results) {
  const Words a = given[threadIdx.x], b = given[kWarp + threadIdx.x];
  if (instruction >= Instruction::kLoadMatrices) {
    *reinterpret_cast<Words*>(shared_memory + b[0]) = a;
    __syncwarp();
    results[threadIdx.x] = instruction == Instruction::kLoadMatrices ? LoadMatrices(b[0])
                           : instruction == Instruction::kLoadMatricesTransposed
                               ? LoadMatricesTransposed(b[0])
                               : Words{{LoadShared<uint32_t>(b[0])}};
    return;
  }
  Pack<float, 4>& sums = reinterpret_cast<Pack<float, 4>*>(results)[threadIdx.x];
  if (instruction == Instruction::kFloat16) MmaFloat16(sums, a, b[0], b[1]);
  if (instruction == Instruction::kShallowFloat16) MmaShallowFloat16(sums, a[0], a[1], b[0]);
  if (instruction == Instruction::kBfloat16) MmaBfloat16(sums, a, b[0], b[1]);
  if (instruction == Instruction::kTf32) MmaTf32(sums, a, b[0], b[1]);
}

}  // namespace

void RunInstruction(CudaBackend& backend, Instruction instruction, const void* given,
                    void* results) {
  Launch(backend, "RunInWarp", RunInWarp, {1, kWarp, kWarp * kPitch}, instruction,
         static_cast<const Words*>(given), static_cast<Words*>(results));
}

}  // namespace tfsc::cuda
