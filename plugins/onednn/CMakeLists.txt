# Not find_package(dnnl): Debian's asks for OpenCL's headers, which the CPU engine doesn't need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
find_path(HWY_INCLUDE_DIR hwy/highway.h)
if(WIN32)  # oneDNN's own OpenMP is looked up at run time.
  set(system stepdown_win32)
else()
  find_package(OpenMP COMPONENTS CXX)
  set(system OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
endif()

set(priority 100)
if(DNNL_INCLUDE_DIR)
  file(STRINGS "${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h" version
       REGEX "define DNNL_VERSION_(MAJOR|MINOR)")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version "." version)
endif()
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT HWY_INCLUDE_DIR OR NOT (WIN32 OR OpenMP_CXX_FOUND)
   OR version VERSION_LESS 2.6)
  stepdown_skip_plugin(onednn ${priority}
    "Install oneDNN 2.6 or newer (libdnnl-dev), Highway (libhwy-dev) and OpenMP, then build again.")
  return()
endif()

stepdown_sources(sources . ../cpu)
stepdown_add_plugin(onednn ${priority} SAFE_IN_HOST ${sources})
target_include_directories(stepdown_onednn SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}" "${HWY_INCLUDE_DIR}")
target_link_libraries(stepdown_onednn PRIVATE "${DNNL_LIBRARY}" ${system})
if(WIN32)
  cmake_path(GET DNNL_LIBRARY PARENT_PATH folder)
  file(COPY "${folder}/../bin/dnnl.dll" DESTINATION "${STEPDOWN_PLUGIN_FOLDER}")
  install(FILES "${folder}/../bin/dnnl.dll" DESTINATION ${STEPDOWN_PLUGIN_DESTINATION})
  install(DIRECTORY "${folder}/../share/doc/onednn" DESTINATION share/doc/stepdown/licences OPTIONAL)
endif()
# Highway's headers are enough, unless its assertions are on.
target_compile_definitions(stepdown_onednn PRIVATE HWY_IS_DEBUG_BUILD=0)
set_source_files_properties(../cpu/lowering/elementwise.cpp ../cpu/lowering/reductions.cpp quantised.cpp
                            ../cpu/kernels/kernels.cpp ../cpu/lowering/panels.cpp ../cpu/lowering/winograd.cpp
                            PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<BOOL:${MSVC}>>:$<$<CONFIG:Release>:-O3>;-fno-math-errno;-fno-trapping-math>")
