// Compiles only if ort/api.h agrees with ONNX Runtime's own header.
#include <onnxruntime_c_api.h>

#include "ort/api.h"

namespace ours = tfsc::ort;

#define CHECK_FUNCTION(name) \
  static_assert(offsetof(OrtApi, name) == decltype(ours::name)::place * sizeof(void*))
CHECK_FUNCTION(CreateStatus);
CHECK_FUNCTION(CreateCustomOpDomain);
CHECK_FUNCTION(CustomOpDomain_Add);
CHECK_FUNCTION(AddCustomOpDomain);
CHECK_FUNCTION(GetTensorMutableData);
CHECK_FUNCTION(GetTensorElementType);
CHECK_FUNCTION(GetDimensionsCount);
CHECK_FUNCTION(GetDimensions);
CHECK_FUNCTION(GetTensorTypeAndShape);
CHECK_FUNCTION(KernelContext_GetInput);
CHECK_FUNCTION(KernelContext_GetOutput);
CHECK_FUNCTION(ReleaseTensorTypeAndShapeInfo);
CHECK_FUNCTION(KernelContext_ParallelFor);

#define CHECK_FIELD(theirs, name) \
  static_assert(offsetof(OrtCustomOp, theirs) == offsetof(ours::CustomOp, name))
CHECK_FIELD(GetName, name);
CHECK_FIELD(GetExecutionProviderType, provider);
CHECK_FIELD(GetInputType, input_type);
CHECK_FIELD(GetInputTypeCount, input_count);
CHECK_FIELD(GetOutputType, output_type);
CHECK_FIELD(GetOutputTypeCount, output_count);
CHECK_FIELD(KernelDestroy, destroy);
CHECK_FIELD(GetInputCharacteristic, input_characteristic);
CHECK_FIELD(GetOutputCharacteristic, output_characteristic);
CHECK_FIELD(GetInputMemoryType, input_memory);
CHECK_FIELD(CreateKernelV2, create_kernel_or_fail);
CHECK_FIELD(KernelComputeV2, compute_or_fail);
CHECK_FIELD(GetStartVersion, first_version);
CHECK_FIELD(GetEndVersion, last_version);

#define CHECK_VALUE(theirs, name) static_assert(int{theirs} == int{ours::name})
CHECK_VALUE(ORT_FAIL, kFail);
CHECK_VALUE(ORT_INVALID_ARGUMENT, kInvalidArgument);
CHECK_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, kFloat);
CHECK_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, kInt8);
CHECK_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, kInt64);
CHECK_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, kDouble);
