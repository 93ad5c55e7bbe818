// CUB's way of asking for a workspace.
#pragma once

#include <cuda_runtime.h>

namespace cub {

inline cudaError_t Run(void* workspace, size_t& bytes, const std::function<void()>& work) {
  if (!workspace) {
    bytes = 300;
    return cudaSuccess;
  }
  ++emulator::emulator_counts.cub_calls;
  const bool ran = emulator::OnDevice([&] {
    std::memset(workspace, 0, bytes);
    work();
  });
  return ran ? cudaSuccess : cudaErrorLaunchFailure;
}

}  // namespace cub
