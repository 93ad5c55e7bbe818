# Programs for the sanitizers. With "fuzzer-no-link" among those, the fuzz targets use libFuzzer.
add_library(exercise STATIC exercise.cc)
target_link_libraries(exercise PUBLIC tfsc_core)

add_executable(stress stress.cc)
target_link_libraries(stress PRIVATE exercise)

add_library(fuzz OBJECT fuzz/fuzz.cc)
target_link_libraries(fuzz PUBLIC exercise)
if(TFSC_SANITIZERS MATCHES fuzzer)
  target_compile_definitions(fuzz PRIVATE TFSC_LIBFUZZER)
  target_link_options(fuzz INTERFACE -fsanitize=fuzzer)
endif()
foreach(name attention boxes coordinates handles lists points)
  add_executable(fuzz_${name} fuzz/${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fuzz)
endforeach()
