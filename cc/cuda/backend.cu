// Memory, copies and errors.
#include <algorithm>
#include <future>
#include <stdexcept>
#include <string>

#include "cc/cuda/launch.cuh"

namespace tfsc::cuda {
namespace {

// Its attributes tell which of the compiled targets the driver chose for this GPU.
__global__ void Probe() {}

void Read(const Place& place, const void* from, size_t bytes, void* host) {
  const auto stream = static_cast<cudaStream_t>(place.stream);
  if (bytes == 0) return;
  int current;
  Check(cudaGetDevice(&current));
  if (current != place.device) {
    // In another thread, because switching this one back would take memory on its GPU.
    return std::async(std::launch::async,
                      [&] {
                        Check(cudaSetDevice(place.device));
                        Read(place, from, bytes, host);
                      })
        .get();
  }
  Check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, stream));
  Check(cudaStreamSynchronize(stream));
}

struct FewBytes {
  char bytes[2048];
};

// A launch takes its arguments with it, so unlike a copy it needs no wait.
void CopyAsArgument(CudaBackend& backend, const void* host, size_t bytes, void* to) {
  FewBytes few{};
  std::copy_n(static_cast<const char*>(host), bytes, few.bytes);
  ForEach(backend, bytes, [=] __device__(int64_t i) { static_cast<char*>(to)[i] = few.bytes[i]; });
}

std::string Cure(cudaError_t error) {
  if (error == cudaErrorInsufficientDriver || error == cudaErrorUnsupportedPtxVersion) {
    return " tf_sparseconv was built with CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
           std::to_string(CUDART_VERSION % 1000 / 10) +
           ". Update the NVIDIA driver, or rebuild with an nvcc that the driver supports.";
  }
  if (error == cudaErrorNoKernelImageForDevice) {
    return " Rebuild tf_sparseconv with this GPU's architecture in TFSC_CUDA_ARCHITECTURES.";
  }
  return "";
}

}  // namespace

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or CUB would report it again after its next launch
  if (error == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error) + "." + Cure(error));
}

CudaBackend::CudaBackend(Allocator& allocator, void* stream, bool allow_tf32)
    : allocator_(allocator), place_{0, stream, Read}, allow_tf32_(allow_tf32) {
  Check(cudaGetDevice(&place_.device));
}

void CudaBackend::Copy(const void* from, size_t bytes, void* to) {
  if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, StreamOf(*this)));
}

void CudaBackend::CopyFromHost(const void* host, size_t bytes, void* to) {
  if (bytes <= sizeof(FewBytes)) return CopyAsArgument(*this, host, bytes, to);
  Check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, StreamOf(*this)));
  Check(cudaStreamSynchronize(StreamOf(*this)));  // CUDA does not promise to have read `host` yet
}

void CudaBackend::Fill(void* to, int byte, size_t bytes) {
  if (bytes > 0) Check(cudaMemsetAsync(to, byte, bytes, StreamOf(*this)));
}

bool CudaBackend::UsesTensorCores(FloatType type) const {
  if (type == FloatType::kFloat16) return true;
  if (type == FloatType::kFloat64 || (type == FloatType::kFloat32 && !allow_tf32_)) return false;
  // Not the GPU's own version: a newer one may be running code that was compiled for sm_75.
  cudaFuncAttributes attributes;
  Check(cudaFuncGetAttributes(&attributes, Probe));
  return attributes.ptxVersion >= 80;
}

PoolAllocator::PoolAllocator() {
  int device;
  cudaMemPool_t pool;
  uint64_t keep_all = ~uint64_t{0};  // by default, each wait gives the pool back to the driver
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetDefaultMemPool(&pool, device));
  Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
}

std::shared_ptr<void> PoolAllocator::Allocate(size_t bytes) {
  void* block;
  Check(cudaMallocAsync(&block, bytes, nullptr));
  return {block, [](void* block) { cudaFreeAsync(block, nullptr); }};
}

}  // namespace tfsc::cuda
