// The library's entry point, and what runs an op on ONNX Runtime's threads.
#include <cstring>
#include <deque>
#include <stdexcept>
#include <string>
#include <thread>

#include "cc/cpu/backend.h"
#include "cc/cpu/block_pool.h"
#include "cc/cpu/memory.h"
#include "ort/ops.h"

namespace tfsc::ort {
namespace {

constexpr char kDomain[] = "tf_sparseconv";
constexpr int kDomainVersion = 1;

// The runtime does not tell how many threads it has. A worker that gets none finds no work left.
class RuntimeThreads final : public cpu::ThreadPool {
 public:
  RuntimeThreads(const Api& api, Context* context) : api_(api), context_(context) {}

  int threads() const override {
    static const int cores = std::max(1u, std::thread::hardware_concurrency());
    return cores;
  }

  void RunTogether(int workers, std::function<void(int)> work) override {
    const auto run = [](void* work, size_t worker) {
      (*static_cast<std::function<void(int)>*>(work))(worker);
    };
    Check(KernelContext_ParallelFor(api_, context_, run, workers, 0, &work));
  }

 private:
  const Api& api_;
  Context* context_;
};

class PooledAllocator final : public Allocator {
 public:
  std::shared_ptr<void> Allocate(size_t bytes) override {
    static const auto pool = std::make_shared<cpu::BlockPool>();
    if (bytes < cpu::BlockPool::kLeastBytes) return cpu::HeapAllocator().Allocate(bytes);
    return {pool->Take(bytes), [owner = pool](void* block) { owner->Give(block); }};
  }
};

template <class Body>
Status* Guarded(const Api& api, const Body& body) {
  try {
    body();
    return nullptr;
  } catch (const RuntimeFailure& failure) {
    return failure.status;
  } catch (const std::invalid_argument& error) {
    return CreateStatus(api, kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    return CreateStatus(api, kFail, "There is not enough memory.");
  } catch (const std::exception& error) {
    return CreateStatus(api, kFail, error.what());
  }
}

struct Kernel {
  Status* Compute(Context* context) {
    return Guarded(api, [&] {
      PooledAllocator allocator;
      RuntimeThreads pool(api, context);
      cpu::CpuBackend backend(allocator, pool);
      kept.sets.Clear();
      Call call(api, context, backend, kept);
      definition.run(call);
    });
  }

  const Api& api;
  const OpDefinition& definition;
  Kept kept{};
};

struct Op : CustomOp {
  Op(const OpDefinition& definition, DataType floats)
      : CustomOp{},
        definition(definition),
        full_name(definition.name + std::string(floats == kDouble ? "Double" : "")),
        floats(floats) {
    version = kApiVersion;
    name = [](const CustomOp* op) { return Of(op).full_name.c_str(); };
    provider = [](const CustomOp*) { return "CPUExecutionProvider"; };
    input_type = [](const CustomOp* op, size_t i) {
      return Of(op).TypeOf(Of(op).definition.inputs[i]);
    };
    output_type = [](const CustomOp* op, size_t i) {
      return Of(op).TypeOf(Of(op).definition.outputs[i]);
    };
    input_count = [](const CustomOp* op) { return std::strlen(Of(op).definition.inputs); };
    output_count = [](const CustomOp* op) { return std::strlen(Of(op).definition.outputs); };
    input_characteristic = output_characteristic =
        input_memory = [](const CustomOp*, size_t) { return 0; };
    first_version = last_version = [](const CustomOp*) { return kDomainVersion; };
    create_kernel_or_fail = [](const CustomOp* op, const Api* api, const void*, void** kernel) {
      return Guarded(*api, [&] { *kernel = new Kernel{*api, Of(op).definition}; });
    };
    compute_or_fail = [](void* kernel, Context* context) {
      return static_cast<Kernel*>(kernel)->Compute(context);
    };
    destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

  static const Op& Of(const CustomOp* op) { return *static_cast<const Op*>(op); }
  DataType TypeOf(char letter) const {
    return letter == 'T' || letter == 'F' ? floats : letter == 'B' ? kInt8 : kInt64;
  }

  const OpDefinition& definition;
  std::string full_name;
  DataType floats;
};

// Sessions refer to it, so it lasts as long as the process.
Domain* MakeDomain(const Api& api) {
  static std::deque<Op> ops;
  Domain* domain;
  Check(CreateCustomOpDomain(api, kDomain, &domain));
  for (const OpDefinition& each : AllOps()) {
    Check(CustomOpDomain_Add(api, domain, &ops.emplace_back(each, kFloat)));
    if (!std::strchr(each.inputs, 'T')) continue;
    Check(CustomOpDomain_Add(api, domain, &ops.emplace_back(each, kDouble)));
  }
  return domain;
}

}  // namespace
}  // namespace tfsc::ort

extern "C" __attribute__((visibility("default"))) tfsc::ort::Status* RegisterCustomOps(
    tfsc::ort::SessionOptions* options, const tfsc::ort::ApiBase* base) {
  using namespace tfsc::ort;
  const Api* const api = base->get_api(kApiVersion);
  if (!api)
    return CreateStatus(*base->get_api(1), kFail, "tf_sparseconv needs a newer ONNX Runtime.");
  return Guarded(*api, [&] {
    static Domain* const domain = MakeDomain(*api);
    Check(AddCustomOpDomain(*api, options, domain));
  });
}
