# What the two CUDA plugins share. They link no CUDA library: the toolkit gives headers and nvcc.

option(STEPDOWN_CUDA "Build the GPU plugins if the CUDA toolkit is there" ON)
set(STEPDOWN_CUDA_ARCHITECTURES "" CACHE STRING "As in 80;90. Default: all that nvcc knows")
set(toolkits ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda)
find_program(STEPDOWN_NVCC nvcc HINTS ${toolkits} PATH_SUFFIXES bin DOC "Compiles the kernels")
cmake_path(GET STEPDOWN_NVCC PARENT_PATH beside_nvcc)
find_path(STEPDOWN_CUDA_INCLUDE cublas_v2.h HINTS "${beside_nvcc}/.." ${toolkits}
          PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
if(NOT STEPDOWN_CUDA OR NOT STEPDOWN_NVCC OR NOT STEPDOWN_CUDA_INCLUDE)
  return()
endif()

execute_process(COMMAND "${STEPDOWN_NVCC}" --version OUTPUT_VARIABLE version)
if(NOT version MATCHES "release (1[23])\\.([0-9]+)")
  return()
endif()
math(EXPR cuda_version "${CMAKE_MATCH_1} * 1000 + ${CMAKE_MATCH_2} * 10")

# A toolkit that doesn't take this system's compiler must not stop the rest of the build.
set(nvcc "${STEPDOWN_NVCC}" -std=c++17 -Wno-deprecated-gpu-targets
         "-I${PROJECT_SOURCE_DIR}" "-I${PROJECT_SOURCE_DIR}/sdk/include")
if(NOT STEPDOWN_WORKING_NVCC STREQUAL STEPDOWN_NVCC)
  execute_process(COMMAND ${nvcc} -ptx -x cu "${CMAKE_CURRENT_SOURCE_DIR}/kernels/numbers.cuh"
                          -o "${CMAKE_CURRENT_BINARY_DIR}/trial.ptx"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE said)
  if(failed)
    message(WARNING "${STEPDOWN_NVCC} doesn't work here:\n${said}")
    return()
  endif()
  set(STEPDOWN_WORKING_NVCC "${STEPDOWN_NVCC}" CACHE INTERNAL "")
endif()

set(architectures ${STEPDOWN_CUDA_ARCHITECTURES})
if(NOT architectures)
  execute_process(COMMAND "${STEPDOWN_NVCC}" --list-gpu-code OUTPUT_VARIABLE architectures)
  string(REGEX MATCHALL "[0-9]+" architectures "${architectures}")
endif()
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
list(GET architectures 0 oldest)
list(GET architectures -1 newest)

# A cubin also runs on the later members of its generation, so by default those get none of their
# own: 5.2, 6.1, 8.9 and 10.3. 8.6 keeps its own, which NVIDIA recommends for its wider float32
# units, and so does 7.5. GPUs that share a chip with an Arm CPU are left out only for x86-64,
# since NVIDIA doesn't promise that other cubins run on them.
if(NOT STEPDOWN_CUDA_ARCHITECTURES)
  list(REMOVE_ITEM architectures 52 61 89 103)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    list(REMOVE_ITEM architectures 53 62 72 87 88 101 110 121)
  endif()
endif()

# Code for each architecture, since an older driver can't compile newer PTX; and PTX for the cards
# to come. One generation's PTX serves all its members, which saves most of the compiling.
set(targets "")
foreach(architecture IN LISTS architectures)
  math(EXPR generation "${architecture} / 10")
  if(NOT DEFINED first_of_${generation})
    set(first_of_${generation} ${architecture})
  endif()
  set(virtual compute_${first_of_${generation}})
  list(APPEND targets "-gencode=arch=${virtual},code=sm_${architecture}")
endforeach()

set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin")
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*)
add_custom_command(OUTPUT "${fatbin}"
  COMMAND ${nvcc} -fatbin --threads 0 -Xfatbin -compress-all ${targets}
          "-gencode=arch=${virtual},code=${virtual}"
          "${CMAKE_CURRENT_SOURCE_DIR}/kernels/kernels.cu" -o "${fatbin}"
  DEPENDS ${kernel_sources} "${PROJECT_SOURCE_DIR}/sdk/include/stepdown/ops.h"
  COMMENT "Compiling the CUDA kernels for ${oldest} to ${newest}" VERBATIM)
configure_file(runtime/image.cpp.in image.cpp @ONLY)
find_program(STEPDOWN_BIN2C bin2c HINTS "${beside_nvcc}" ${toolkits} PATH_SUFFIXES bin REQUIRED)
add_custom_command(OUTPUT kernels.c DEPENDS "${fatbin}"
  COMMAND "${STEPDOWN_BIN2C}" --const --type longlong --padd 0,0,0,0,0,0,0 --name embedded_fatbin "${fatbin}" > kernels.c)

stepdown_sources(sources discovery runtime compiler)
add_library(stepdown_cuda STATIC ${sources} "${CMAKE_CURRENT_BINARY_DIR}/image.cpp" kernels.c)
stepdown_compile_by_folder(stepdown_cuda)
target_link_libraries(stepdown_cuda PRIVATE stepdown_system)
if(WIN32)
  target_link_libraries(stepdown_cuda PRIVATE setupapi)
endif()
target_include_directories(stepdown_cuda PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(stepdown_cuda SYSTEM PUBLIC "${STEPDOWN_CUDA_INCLUDE}")
target_link_libraries(stepdown_cuda PUBLIC stepdown_gpu stepdown_deps::fmt ${CMAKE_DL_LIBS})
math(EXPR major "${cuda_version} / 1000")
set_target_properties(stepdown_cuda PROPERTIES CUDA_MAJOR ${major})
