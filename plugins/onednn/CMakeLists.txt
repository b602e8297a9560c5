# Not find_package(dnnl): Debian's asks for OpenCL's headers, which the CPU engine doesn't need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
find_path(HWY_INCLUDE_DIR hwy/highway.h)
find_package(OpenMP COMPONENTS CXX)

set(priority 100)
if(DNNL_INCLUDE_DIR)
  file(STRINGS "${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h" version
       REGEX "define DNNL_VERSION_(MAJOR|MINOR)")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version "." version)
endif()
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT HWY_INCLUDE_DIR OR NOT OpenMP_CXX_FOUND
   OR version VERSION_LESS 2.6)
  stepdown_skip_plugin(onednn ${priority}
    "Install oneDNN 2.6 or newer (libdnnl-dev), Highway (libhwy-dev) and OpenMP, then build again.")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
stepdown_add_plugin(onednn ${priority} SAFE_IN_HOST ${sources})
target_include_directories(stepdown_onednn SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}" "${HWY_INCLUDE_DIR}")
target_link_libraries(stepdown_onednn PRIVATE "${DNNL_LIBRARY}" OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Highway's headers are enough, unless its assertions are on.
target_compile_definitions(stepdown_onednn PRIVATE HWY_IS_DEBUG_BUILD=0)
set_source_files_properties(elementwise.cpp reductions.cpp quantised.cpp vector/kernels.cpp
                            own/layer.cpp own/winograd.cpp
                            PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-math-errno;-fno-trapping-math")
