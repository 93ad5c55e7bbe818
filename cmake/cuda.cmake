# Defines the target tfsc_cuda, unless CUDA is turned off or, by default, nvcc is missing.
set(TFSC_CUDA AUTO CACHE STRING "Whether to build the CUDA back end: ON, OFF or AUTO")
set(TFSC_CUDA_ARCHITECTURES "all" CACHE STRING "Compute capabilities, all, or native")

if(NOT TFSC_CUDA)
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/cuda_targets.cmake)
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_targets)
  choose_cuda_targets("${TFSC_CUDA_ARCHITECTURES}" "${known_targets}")
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  set(missing "Found no working nvcc of version 12 or later, on PATH or in CUDACXX.")
  if(NOT TFSC_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TFSC_CUDA is ${TFSC_CUDA}. ${missing}")
  endif()
  message(STATUS "${missing} Building for the CPU alone.")
  return()
endif()

find_package(CUDAToolkit REQUIRED)
add_library(tfsc_cuda STATIC ${cuda_sources})
set_target_properties(tfsc_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_compile_options(tfsc_cuda PRIVATE --extended-lambda --expt-relaxed-constexpr
  -Xcompiler=-Wall,-Wextra -Xfatbin=-compress-all -Wno-deprecated-gpu-targets
  $<$<BOOL:${TFSC_WERROR}>:-Werror=all-warnings -Xcompiler=-Werror>)
target_compile_definitions(tfsc_cuda INTERFACE TFSC_CUDA)
# TensorFlow exports cuda* symbols of its own. Ours must be linked first, and stay hidden.
target_link_libraries(tfsc_cuda PUBLIC tfsc_core CUDA::cudart_static)
target_link_options(tfsc_cuda INTERFACE LINKER:--exclude-libs,ALL)
set(cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
