// The emulator's devices, plugged into TensorFlow under the type "GPU". All work is done by the
// time it has been queued, so streams and events have nothing to do.
#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "emulator.h"
#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

namespace emulator {
namespace {

using Device = const SP_Device*;
using Memory = SP_DeviceMemoryBase;

constexpr auto kDoNothing = [](auto...) {};

int64_t Setting(const char* name, int64_t otherwise) {
  const char* const value = std::getenv(name);
  return value ? std::atoll(value) : otherwise;
}

void DefineMemory(SP_StreamExecutor& executor) {
  executor.allocate = [](Device device, uint64_t bytes, int64_t, Memory* memory) {
    memory->opaque = Allocate(device->ordinal, bytes);
    memory->size = bytes;
  };
  executor.deallocate = [](Device, Memory* memory) { Free(memory->opaque, memory->size); };
  executor.host_memory_allocate = [](Device, uint64_t bytes) {
    void* block;
    return posix_memalign(&block, 256, bytes) == 0 ? block : nullptr;
  };
  executor.host_memory_deallocate = [](Device, void* block) { std::free(block); };
  executor.get_allocator_stats = [](Device, SP_AllocatorStats*) -> TF_Bool { return false; };
  executor.device_memory_usage = [](Device, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = Setting("TFSC_EMULATED_MEGABYTES", 8192) << 20;
    return true;
  };
}

void ToHost(Device device, void* to, const Memory* from, uint64_t bytes, TF_Status*) {
  Copy(to, kHost, from->opaque, device->ordinal, bytes);
}

void FromHost(Device device, Memory* to, const void* from, uint64_t bytes, TF_Status*) {
  Copy(to->opaque, device->ordinal, from, kHost, bytes);
}

void BetweenDevices(Device, Memory* to, const Memory* from, uint64_t bytes, TF_Status*) {
  Copy(to->opaque, DeviceOf(to->opaque, bytes), from->opaque, DeviceOf(from->opaque, bytes), bytes);
}

template <class Word>
void Fill(Device device, SP_Stream, Memory* to, Word word, uint64_t bytes, TF_Status*) {
  const Access access(device->ordinal);
  std::fill_n(static_cast<Word*>(to->opaque), bytes / sizeof(Word), word);
}

template <auto kCopy>
constexpr auto kOnStream = [](Device device, SP_Stream, auto... rest) { kCopy(device, rest...); };

void DefineCopies(SP_StreamExecutor& executor) {
  executor.sync_memcpy_dtoh = ToHost;
  executor.sync_memcpy_htod = FromHost;
  executor.sync_memcpy_dtod = BetweenDevices;
  executor.memcpy_dtoh = kOnStream<ToHost>;
  executor.memcpy_htod = kOnStream<FromHost>;
  executor.memcpy_dtod = kOnStream<BetweenDevices>;
  executor.memset = Fill<uint8_t>;
  executor.memset32 = Fill<uint32_t>;
  executor.mem_zero = [](Device device, SP_Stream stream, Memory* to, uint64_t bytes,
                         TF_Status* status) {
    Fill<uint8_t>(device, stream, to, 0, bytes, status);
  };
}

void DefineStreams(SP_StreamExecutor& executor) {
  static char something;  // TensorFlow takes a null handle for none
  constexpr auto kCreate = [](Device, auto** handle, TF_Status*) {
    *handle = reinterpret_cast<std::remove_reference_t<decltype(*handle)>>(&something);
  };
  executor.create_stream = kCreate;
  executor.create_event = kCreate;
  executor.create_timer = kCreate;
  executor.destroy_stream = kDoNothing;
  executor.destroy_event = kDoNothing;
  executor.destroy_timer = kDoNothing;
  executor.create_stream_dependency = kDoNothing;
  executor.get_stream_status = kDoNothing;
  executor.record_event = kDoNothing;
  executor.wait_for_event = kDoNothing;
  executor.start_timer = kDoNothing;
  executor.stop_timer = kDoNothing;
  executor.block_host_for_event = kDoNothing;
  executor.block_host_until_done = kDoNothing;
  executor.synchronize_all_activity = kDoNothing;
  executor.get_event_status = [](Device, SP_Event) { return SE_EVENT_COMPLETE; };
  executor.host_callback = [](Device, SP_Stream, SE_StatusCallbackFn callback,
                              void* argument) -> TF_Bool {
    TF_Status* const status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return true;
  };
}

void DefinePlatform(SP_PlatformFns& platform) {
  platform.get_device_count = [](const SP_Platform*, int* count, TF_Status*) {
    const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
    const bool hidden = visible && (*visible == '\0' || *visible == '-');  // as real ones would be
    *count = hidden ? 0 : Setting("TFSC_EMULATED_GPUS", 1);
    Demand(*count >= 0 && *count <= kMostDevices, "TFSC_EMULATED_GPUS must be from 0 to 4.");
  };
  platform.create_device = [](const SP_Platform*, SE_CreateDeviceParams* wanted, TF_Status*) {
    wanted->device->ordinal = wanted->ordinal;
    wanted->device->hardware_name = "emulated";
  };
  platform.create_stream_executor = [](const SP_Platform*, SE_CreateStreamExecutorParams* wanted,
                                       TF_Status*) {
    DefineMemory(*wanted->stream_executor);
    DefineCopies(*wanted->stream_executor);
    DefineStreams(*wanted->stream_executor);
  };
  platform.create_timer_fns = [](const SP_Platform*, SP_TimerFns* timer, TF_Status*) {
    timer->nanoseconds = [](SP_Timer) { return uint64_t{0}; };
  };
  platform.create_device_fns = kDoNothing;
  platform.destroy_device = kDoNothing;
  platform.destroy_device_fns = kDoNothing;
  platform.destroy_stream_executor = kDoNothing;
  platform.destroy_timer_fns = kDoNothing;
}

}  // namespace
}  // namespace emulator

extern "C" void SE_InitPlugin(SE_PlatformRegistrationParams* registration, TF_Status*) {
  registration->platform->name = "EMULATED";
  registration->platform->type = "GPU";
  registration->platform->use_bfc_allocator = true;
  registration->platform->force_memory_growth = true;
  registration->destroy_platform = emulator::kDoNothing;
  registration->destroy_platform_fns = emulator::kDoNothing;
  emulator::DefinePlatform(*registration->platform_fns);
}
