// Memory, copies and errors.
#include <algorithm>
#include <cstring>
#include <future>
#include <stdexcept>
#include <string>

#include "cc/cuda/device.cuh"

namespace tfsc::cuda {
namespace {

int CurrentGpu() {
  int device;
  Check(cudaGetDevice(&device));
  return device;
}

void Read(const Place& place, const void* from, size_t bytes, void* host) {
  const auto stream = static_cast<cudaStream_t>(place.stream);
  if (bytes == 0) return;
  if (CurrentGpu() != place.device) {
    // In another thread, because switching this one back would take memory on its GPU.
    return std::async(std::launch::async,
                      [&] {
                        Check(cudaSetDevice(place.device));
                        Read(place, from, bytes, host);
                      })
        .get();
  }
  Device& device = Device::At(place);
  std::lock_guard lock(device.pinned_mutex);
  void* const landing = bytes <= Device::kPinnedBytes ? device.pinned : host;
  Check(cudaMemcpyAsync(landing, from, bytes, cudaMemcpyDeviceToHost, stream));
  Check(cudaStreamSynchronize(stream));
  if (landing != host) std::memcpy(host, landing, bytes);
}

struct FewBytes {
  char bytes[4000];
};

// A launch takes its arguments with it, so unlike a copy it needs no wait.
void CopyAsArguments(CudaBackend& backend, const void* host, size_t bytes, void* to) {
  for (size_t first = 0; first < bytes; first += sizeof(FewBytes)) {
    FewBytes few{};
    const size_t count = std::min(bytes - first, sizeof(FewBytes));
    std::copy_n(static_cast<const char*>(host) + first, count, few.bytes);
    ForEach(backend, count,
            [=] __device__(int64_t i) { static_cast<char*>(to)[first + i] = few.bytes[i]; });
  }
}

std::string Cure(cudaError_t error) {
  if (error == cudaErrorInsufficientDriver || error == cudaErrorUnsupportedPtxVersion) {
    return " tf_sparseconv was built with CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
           std::to_string(CUDART_VERSION % 1000 / 10) +
           ". Update the NVIDIA driver, or rebuild with an nvcc that the driver supports.";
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
    : allocator_(allocator),
      place_{CurrentGpu(), stream, Read},
      device_(Device::At(place_)),
      allow_tf32_(allow_tf32) {}

int CudaBackend::target() const { return device_.target; }
Counters* CudaBackend::counters() const { return device_.counters; }

void CudaBackend::Copy(const void* from, size_t bytes, void* to) {
  if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, StreamOf(*this)));
}

void CudaBackend::CopyFromHost(const void* host, size_t bytes, void* to) {
  if (bytes <= 4 * sizeof(FewBytes)) return CopyAsArguments(*this, host, bytes, to);
  Check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, StreamOf(*this)));
  Check(cudaStreamSynchronize(StreamOf(*this)));  // CUDA does not promise to have read `host` yet
}

void CudaBackend::Fill(void* to, int byte, size_t bytes) {
  if (bytes > 0) Check(cudaMemsetAsync(to, byte, bytes, StreamOf(*this)));
}

bool CudaBackend::UsesTensorCores(FloatType type) const {
  if (type == FloatType::kFloat64 || (type == FloatType::kFloat32 && !allow_tf32_)) return false;
  return target() >= LeastTargetFor(type == FloatType::kFloat16);
}

PoolAllocator::PoolAllocator() {
  cudaMemPool_t pool;
  uint64_t keep_all = ~uint64_t{0};  // by default, each wait gives the pool back to the driver
  Check(cudaDeviceGetDefaultMemPool(&pool, CurrentGpu()));
  Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
}

std::shared_ptr<void> PoolAllocator::Allocate(size_t bytes) {
  void* block;
  Check(cudaMallocAsync(&block, bytes, nullptr));
  return {block, [](void* block) { cudaFreeAsync(block, nullptr); }};
}

}  // namespace tfsc::cuda
