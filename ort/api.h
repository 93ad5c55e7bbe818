// The few parts of ONNX Runtime's C interface that a custom op needs, as of its version 17.
//
// That interface is a table of functions whose places never change. Declaring them here lets the
// library build without ONNX Runtime. tests/serving/ort_api_check.cc holds this file to the real
// header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tfsc::ort {

inline constexpr uint32_t kApiVersion = 17;

struct Status;  // null means success
struct Context;
struct Value;
struct TypeAndShape;
struct Domain;
struct SessionOptions;
struct CustomOp;

enum ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum DataType : int { kFloat = 1, kInt8 = 3, kInt64 = 7, kDouble = 11 };

struct Api {
  using Function = void (*)();
  Function functions[275];
};

struct ApiBase {
  const Api* (*get_api)(uint32_t version);  // null if the runtime is older
};

template <size_t kPlace, class Result, class... Parameters>
struct Entry {
  static constexpr size_t place = kPlace;

  Result operator()(const Api& api, Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(api.functions[place])(arguments...);
  }
};

inline constexpr Entry<0, Status*, ErrorCode, const char*> CreateStatus;
inline constexpr Entry<26, Status*, const char*, Domain**> CreateCustomOpDomain;
inline constexpr Entry<27, Status*, Domain*, const CustomOp*> CustomOpDomain_Add;
inline constexpr Entry<28, Status*, SessionOptions*, Domain*> AddCustomOpDomain;
inline constexpr Entry<51, Status*, const Value*, void**> GetTensorMutableData;
inline constexpr Entry<60, Status*, const TypeAndShape*, DataType*> GetTensorElementType;
inline constexpr Entry<61, Status*, const TypeAndShape*, size_t*> GetDimensionsCount;
inline constexpr Entry<62, Status*, const TypeAndShape*, int64_t*, size_t> GetDimensions;
inline constexpr Entry<65, Status*, const Value*, TypeAndShape**> GetTensorTypeAndShape;
inline constexpr Entry<90, Status*, const Context*, size_t, const Value**> KernelContext_GetInput;
inline constexpr Entry<91, Status*, Context*, size_t, const int64_t*, size_t, Value**>
    KernelContext_GetOutput;
inline constexpr Entry<99, void, TypeAndShape*> ReleaseTensorTypeAndShapeInfo;
inline constexpr Entry<274, Status*, const Context*, void (*)(void*, size_t), size_t, size_t, void*>
    KernelContext_ParallelFor;

// Functions that are never called for ops like ours stay null.
struct CustomOp {
  uint32_t version;
  void* create_kernel;
  const char* (*name)(const CustomOp*);
  const char* (*provider)(const CustomOp*);
  DataType (*input_type)(const CustomOp*, size_t);
  size_t (*input_count)(const CustomOp*);
  DataType (*output_type)(const CustomOp*, size_t);
  size_t (*output_count)(const CustomOp*);
  void* compute;
  void (*destroy)(void* kernel);
  int (*input_characteristic)(const CustomOp*, size_t);  // 0 means required
  int (*output_characteristic)(const CustomOp*, size_t);
  int (*input_memory)(const CustomOp*, size_t);  // 0 means the default
  void* of_variadic_arguments[4];
  Status* (*create_kernel_or_fail)(const CustomOp*, const Api*, const void* info, void** kernel);
  Status* (*compute_or_fail)(void* kernel, Context*);
  void* infer_shapes;
  int (*first_version)(const CustomOp*);
  int (*last_version)(const CustomOp*);
};

}  // namespace tfsc::ort
