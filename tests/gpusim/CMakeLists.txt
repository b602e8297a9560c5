# A driver, a cuBLAS and a cuDNN that the unmodified GPU plugins load. Never installed.

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/gpusim")

add_library(gpusim_files MODULE files.c)
target_compile_options(gpusim_files PRIVATE -fno-sanitize=all -fno-delete-null-pointer-checks)
target_link_options(gpusim_files PRIVATE -fno-sanitize=all)
target_link_libraries(gpusim_files PRIVATE ${CMAKE_DL_LIBS})
if(NOT TARGET stepdown_cudnn)
  return()
endif()

find_library(BOOST_CONTEXT_LIBRARY boost_context REQUIRED)

add_library(gpusim_common STATIC description.cpp)
target_include_directories(gpusim_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(gpusim_common SYSTEM PUBLIC "${STEPDOWN_CUDA_INCLUDE}"
                                                       "${STEPDOWN_CUDNN_INCLUDE}")
target_link_libraries(gpusim_common PUBLIC ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp)
add_library(gpusim_driver_code OBJECT ${sources})
target_link_libraries(gpusim_driver_code PUBLIC gpusim_common stepdown_sdk "${BOOST_CONTEXT_LIBRARY}")
target_compile_options(gpusim_driver_code PRIVATE -Wno-unknown-pragmas)
foreach(driver gpusim_driver gpusim_old_driver)
  add_library(${driver} MODULE)
  target_link_libraries(${driver} PRIVATE gpusim_driver_code)
  target_link_options(${driver} PRIVATE LINKER:-soname,libcuda.so.1)
endforeach()
target_link_options(gpusim_old_driver PRIVATE
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/old_driver.map")

file(GLOB sources CONFIGURE_DEPENDS cudnn/*.cpp)
add_library(gpusim_cudnn MODULE ${sources})
add_library(gpusim_cublas MODULE cublas.cpp)
add_library(gpusim_companion MODULE companion.cpp)
foreach(library gpusim_cudnn gpusim_cublas gpusim_companion)
  target_link_libraries(${library} PRIVATE gpusim_common)
endforeach()

# Whole models run through these.
set_source_files_properties(cublas.cpp cudnn/graph.cpp driver/grid.cpp driver/kernels.cpp
                            PROPERTIES COMPILE_OPTIONS -O1)
