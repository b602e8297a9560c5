# A driver, a cuBLAS, a cuBLASLt and a cuDNN that the unmodified GPU plugins load. Never installed.

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/gpusim")

if(WIN32)
  add_library(gpusim_system STATIC windows_system.cpp)
  target_link_libraries(gpusim_system PRIVATE stepdown_system)
else()
  add_library(gpusim_system STATIC linux_system.cpp)
  target_link_libraries(gpusim_system PRIVATE ${CMAKE_DL_LIBS})
  add_library(gpusim_files MODULE files.c)
  target_compile_options(gpusim_files PRIVATE -fno-sanitize=all -fno-delete-null-pointer-checks)
  target_link_options(gpusim_files PRIVATE -fno-sanitize=all)
  target_link_libraries(gpusim_files PRIVATE ${CMAKE_DL_LIBS})
endif()
target_include_directories(gpusim_system PUBLIC "${PROJECT_SOURCE_DIR}")
if(NOT TARGET stepdown_cudnn)
  return()
endif()

add_library(gpusim_common STATIC description.cpp)
target_include_directories(gpusim_common SYSTEM PUBLIC "${STEPDOWN_CUDA_INCLUDE}"
                                                       "${STEPDOWN_CUDNN_INCLUDE}")
target_link_libraries(gpusim_common PUBLIC gpusim_system PRIVATE stepdown_deps::json)

stepdown_sources(sources driver)
add_library(gpusim_driver_code OBJECT ${sources})
stepdown_compile_by_folder(gpusim_driver_code)
target_link_libraries(gpusim_driver_code PUBLIC gpusim_common stepdown_sdk)
target_compile_options(gpusim_driver_code PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
add_library(gpusim_driver MODULE)
target_link_libraries(gpusim_driver PRIVATE gpusim_driver_code)
if(WIN32)
  target_sources(gpusim_driver PRIVATE driver/version.rc)
else()
  find_library(BOOST_CONTEXT_LIBRARY boost_context REQUIRED)
  target_link_libraries(gpusim_driver_code PUBLIC "${BOOST_CONTEXT_LIBRARY}")
  target_link_options(gpusim_driver_code INTERFACE LINKER:-soname,libcuda.so.1)
  add_library(gpusim_old_driver MODULE)
  target_link_libraries(gpusim_old_driver PRIVATE gpusim_driver_code)
  target_link_options(gpusim_old_driver PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/old_driver.map")
endif()

file(GLOB sources CONFIGURE_DEPENDS cudnn/*.cpp)
add_library(gpusim_cudnn MODULE ${sources})
add_library(gpusim_products OBJECT products.cpp)
add_library(gpusim_cublas MODULE cublas.cpp $<TARGET_OBJECTS:gpusim_products>)
add_library(gpusim_cublas_lt MODULE cublas_lt.cpp $<TARGET_OBJECTS:gpusim_products>)
add_library(gpusim_companion MODULE companion.cpp)
foreach(library gpusim_cudnn gpusim_products gpusim_cublas gpusim_cublas_lt gpusim_companion)
  target_link_libraries(${library} PRIVATE gpusim_common)
endforeach()

# Whole models run through these.
set_source_files_properties(products.cpp cudnn/graph.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(driver/grid.cpp driver/linux_fiber.cpp driver/kernels.cpp
                            PROPERTIES COMPILE_OPTIONS -O1)
