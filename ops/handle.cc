#include "ops/handle.h"

#include "cc/cpu/memory.h"
#include "ops/kernel.h"
#include "tensorflow/core/framework/variant_encode_decode.h"
#include "tensorflow/core/framework/variant_op_registry.h"

namespace tfsc::ops {
namespace {

// Encoding happens outside any op, so there is no device to borrow from.
struct Host {
  cpu::HeapAllocator allocator;
  cpu::PlainThreads pool{1};
  cpu::CpuBackend backend{allocator, pool};
};

template <class T>
tf::Tensor ToTensor(const Array<T>& values) {
  tf::Tensor tensor(tf::DataTypeToEnum<T>::value, {values.size()});
  if (!tensor.IsInitialized()) throw std::bad_alloc();
  std::copy(values.begin(), values.end(), tensor.flat<T>().data());
  return tensor;
}

template <class T>
Array<T> ToArray(Allocator& host, const tf::Tensor& tensor) {
  const Array<T> values(host, tensor.NumElements());
  std::copy_n(tensor.flat<T>().data(), values.size(), values.data());
  return values;
}

operations::Encoding::value_type ToPart(Allocator& host, const tf::Tensor& tensor) {
  if (tensor.dtype() == tf::DT_INT32) return ToArray<int32_t>(host, tensor);
  if (tensor.dtype() == tf::DT_INT64) return ToArray<int64_t>(host, tensor);
  if (tensor.dtype() != tf::DT_DOUBLE) Refuse("handle: a part is of the wrong type.");
  return ToArray<double>(host, tensor);
}

template <class T>
void RegisterVariant() {
  namespace registration = tf::variant_op_registry_fn_registration;
  using Direction = tf::VariantDeviceCopyDirection;
  using H = Handle<T>;
  const auto type = tf::TypeIndex::Make<H>();
  registration::UnaryVariantDecodeRegistration<H>{HandleName<T>()};
  for (const Direction direction :
       {Direction::HOST_TO_DEVICE, Direction::DEVICE_TO_HOST, Direction::DEVICE_TO_DEVICE}) {
    registration::UnaryVariantDeviceCopyRegistration<H>(direction, type,
                                                        [](const H& from, H* to, auto) {
                                                          *to = from;
                                                          return absl::OkStatus();
                                                        });
  }
  // Autodiff takes variants for differentiable: it makes zeros of them, and adds those.
  for (const char* device : {tf::DEVICE_CPU, tf::DEVICE_GPU}) {
    registration::UnaryVariantUnaryOpRegistration<H>(
        tf::ZEROS_LIKE_VARIANT_UNARY_OP, device, type,
        [](tf::OpKernelContext*, const H&, H*) { return absl::OkStatus(); });
    registration::UnaryVariantBinaryOpRegistration<H>(
        tf::ADD_VARIANT_BINARY_OP, device, type,
        [](tf::OpKernelContext*, const H&, const H&, H*) { return absl::OkStatus(); });
  }
}

}  // namespace

template <class T>
void Handle<T>::Encode(tf::VariantTensorData* data) const {
  if (!value) return;
  const absl::Status status = Guard([&] {
    Host host;
    for (const auto& part : operations::Encode(host.backend, *value)) {
      *data->add_tensors() = std::visit([](const auto& values) { return ToTensor(values); }, part);
    }
  });
  // Encode cannot fail. What was written is incomplete, so decoding it will.
  if (!status.ok()) LOG(ERROR) << "Cannot encode a " << TypeName() << ": " << status;
}

template <class T>
bool Handle<T>::Decode(const tf::VariantTensorData& data) {
  value.reset();
  if (data.tensors_size() == 0) return true;
  const absl::Status status = Guard([&] {
    Host host;
    operations::Encoding parts;
    for (const tf::Tensor& tensor : data.tensors()) parts.push_back(ToPart(host.backend, tensor));
    operations::Decode(host.backend, parts, value);
  });
  if (!status.ok()) LOG(ERROR) << "Cannot decode a " << TypeName() << ": " << status;
  return status.ok();
}

template struct Handle<Manager>;
template struct Handle<Map>;
template struct Handle<PointCloud>;
template struct Handle<Segments>;

[[maybe_unused]] static const bool kHandlesRegistered =
    (RegisterVariant<Manager>(), RegisterVariant<Map>(), RegisterVariant<PointCloud>(),
     RegisterVariant<Segments>(), true);

}  // namespace tfsc::ops
