// Setting up a GPU, and saying why that failed.
#include "cc/cuda/device.cuh"

#include <map>

namespace tfsc::cuda {
namespace {

// Its attributes tell which of the compiled targets the driver chose for this GPU.
__global__ void Probe() {}

cudaDeviceProp PropertiesOf(int device) {
  cudaDeviceProp properties;
  Check(cudaGetDeviceProperties(&properties, device));
  return properties;
}

[[noreturn]] void FailWithoutCode(int device) {
  cudaGetLastError();
  const cudaDeviceProp properties = PropertiesOf(device);
  const int capability = properties.major * 10 + properties.minor;
  const std::string nvcc = capability < 75    ? "nvcc 12, as 13 has dropped this GPU,"
                           : capability < 100 ? "nvcc 12 or later"
                                              : "an nvcc that knows this GPU, 12.8 at the least,";
  const std::string rebuild = "To use it, put " + nvcc + " on PATH, and run this in a checkout: " +
                              "TFSC_CUDA=ON TFSC_CUDA_ARCHITECTURES=" + std::to_string(capability) +
                              " pip install --force-reinstall --no-deps . ";
  throw std::runtime_error("CUDA: this build of tf_sparseconv has no code that runs on the " +
                           DescribeGpu(device) + ". " +
                           (capability < 60 ? "It supports no GPU below 6.0. " : rebuild) +
                           "To run on the CPU, set CUDA_VISIBLE_DEVICES=-1.");
}

std::unique_ptr<Device> SetUp(const Place& place) {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, Probe);
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction) {
    FailWithoutCode(place.device);
  }
  Check(error);
  auto device = std::make_unique<Device>();
  device->target = attributes.ptxVersion;
  Check(cudaMalloc(reinterpret_cast<void**>(&device->counters), sizeof(Counters)));
  Check(cudaMemsetAsync(device->counters, 0, sizeof(Counters),
                        static_cast<cudaStream_t>(place.stream)));
  Check(cudaMallocHost(&device->pinned, Device::kPinnedBytes));
  return device;
}

}  // namespace

Device& Device::At(const Place& place) {
  static std::mutex mutex;
  static auto& devices = *new std::map<std::pair<int, void*>, std::unique_ptr<Device>>;
  std::lock_guard lock(mutex);
  std::unique_ptr<Device>& device = devices[{place.device, place.stream}];
  if (!device) device = SetUp(place);
  return *device;
}

std::string DescribeGpu(int device) {
  const cudaDeviceProp properties = PropertiesOf(device);
  return std::string(properties.name) + ", of compute capability " +
         std::to_string(properties.major) + "." + std::to_string(properties.minor);
}

}  // namespace tfsc::cuda
