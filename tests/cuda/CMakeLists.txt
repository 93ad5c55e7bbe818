# The module `_kernels`, built into a folder for each way of running the CUDA source.
function(add_kernels_module folder)
  add_library(${folder} MODULE ${ARGN} $<TARGET_OBJECTS:bindings>)
  set_target_properties(${folder} PROPERTIES
    PREFIX "" OUTPUT_NAME _kernels LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

add_library(bindings OBJECT bindings/kernels.cc)
target_link_libraries(bindings PRIVATE pybind11::module)
file(GLOB benchmark_parts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/benchmarks/gpu/*.cu bindings/*.cu)

if(TARGET tfsc_cuda)
  add_kernels_module(gpu ${benchmark_parts})
  set_target_properties(gpu PROPERTIES CUDA_STANDARD 17)
  target_compile_options(gpu PRIVATE $<TARGET_PROPERTY:tfsc_cuda,COMPILE_OPTIONS>)
  target_link_libraries(gpu PRIVATE tfsc_cuda)
  return()
endif()

# Under emulation only the build's time matters, and this glue has nothing for a sanitizer to find.
target_compile_options(bindings PRIVATE -O0 -g0 -fno-sanitize=all)

if(NOT TFSC_SANITIZERS MATCHES address AND NOT TF_VERSIONS)
  return()
endif()

add_library(emulation INTERFACE)
target_include_directories(emulation INTERFACE emulator)
# With -iquote, its cc/cuda/ptx.cuh comes before the real one.
target_compile_options(emulation INTERFACE -iquote${CMAKE_CURRENT_SOURCE_DIR}/emulator
  -fno-sanitize=null,vptr,pointer-overflow,object-size -fno-strict-aliasing -Wno-unknown-pragmas)

# Shared, so that a process has one set of devices, whichever libraries use them.
if(TFSC_SANITIZERS)
  set(memory emulator/sanitized_memory.cc)
else()
  set(memory emulator/protected_memory.cc)
endif()
set_source_files_properties(emulator/threads.cc emulator/warp_instructions.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-sanitize=all;-fno-semantic-interposition;-fcf-protection=none;-U_FORTIFY_SOURCE")
add_library(emulator SHARED
  emulator/runtime.cc emulator/threads.cc emulator/warp_instructions.cc ${memory})
set_target_properties(emulator PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(emulator PUBLIC emulation)

list(APPEND cuda_sources ${benchmark_parts})
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(tfsc_emulated STATIC ${cuda_sources})
if(NOT TFSC_SANITIZERS)
  # -O3 builds more slowly, and runs no faster. Folding equal functions gives GCC false warnings.
  target_compile_options(tfsc_emulated PRIVATE -O2 -fno-ipa-icf)
endif()
target_link_libraries(tfsc_emulated PUBLIC emulator tfsc_core)
add_kernels_module(emulated)
target_link_libraries(emulated PRIVATE tfsc_emulated)

if(TF_VERSIONS)
  add_subdirectory(tensorflow)
  return()
endif()

# The filter gradient, compiled over a pipeline with one fault, which the checks must find.
function(add_mutant name right wrong)
  set(header cc/cuda/gemm/pipeline.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(READ ${PROJECT_SOURCE_DIR}/${header} original)
  string(REPLACE "${right}" "${wrong}" mutated "${original}")
  if(mutated STREQUAL original)
    message(FATAL_ERROR "${header} no longer has the text that ${name} replaces.")
  endif()
  file(CONFIGURE OUTPUT ${name}/${header} CONTENT "${mutated}" @ONLY)
  add_kernels_module(${name} ${PROJECT_SOURCE_DIR}/cc/cuda/gemm/filter_gradient.cu)
  target_include_directories(${name} BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
  target_compile_options(${name} PRIVATE -w)
  target_link_libraries(${name} PRIVATE tfsc_emulated)
endfunction()

add_mutant(without_barrier "__syncthreads();\n      useful =" "useful =")
add_mutant(off_by_one "CopyAsync(to, from, exists)" "CopyAsync(to, from + kPieceBytes, exists)")
