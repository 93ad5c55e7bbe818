# The emulated GPU for TensorFlow: the device, and the op library with our CUDA source on it.
# cmake/tensorflow.cmake has set `ops`, `flags` and `minor`.
add_library(emulated_device MODULE device.cc stock_kernels.cc)
set_target_properties(emulated_device PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(emulated_device PRIVATE ${flags} -O1 -DNDEBUG)
target_link_libraries(emulated_device PRIVATE emulator tensorflow${minor})

target_compile_definitions(${ops} PRIVATE TFSC_CUDA)
target_compile_options(${ops} PRIVATE -O0)  # for a quicker build; the work is done elsewhere
target_link_libraries(${ops} PRIVATE tfsc_emulated)

foreach(target emulated_device ${ops})
  target_include_directories(${target} BEFORE PRIVATE .)
endforeach()

configure_file(sitecustomize.py ${PROJECT_BINARY_DIR} COPYONLY)
add_custom_target(emulated_gpu DEPENDS emulated_device ${ops} _native emulated)
