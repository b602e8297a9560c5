# With STEPDOWN_FUZZ these are libFuzzer programs. Otherwise they are only compiled, for the linters.

find_package(ZLIB REQUIRED)

function(stepdown_add_fuzzer name)
  if(STEPDOWN_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE stepdown_core stepdown_deps::protozero ZLIB::ZLIB)
endfunction()

stepdown_add_fuzzer(model)
stepdown_add_fuzzer(array ../../tools/stepdown/formats/npy.cpp ../../tools/stepdown/formats/files.cpp
                    ../../tools/stepdown/formats/idx.cpp)
stepdown_add_fuzzer(channel)
