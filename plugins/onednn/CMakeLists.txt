# Not find_package(dnnl): Debian's asks for OpenCL's headers, which the CPU engine doesn't need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
if(NOT WIN32)  # There, oneDNN's own OpenMP is looked up at run time.
  find_package(OpenMP COMPONENTS CXX)
  set(openmp OpenMP::OpenMP_CXX)
endif()

set(priority 100)
if(DNNL_INCLUDE_DIR)
  file(STRINGS "${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h" version
       REGEX "define DNNL_VERSION_(MAJOR|MINOR)")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version "." version)
endif()
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT TARGET stepdown_cpu OR NOT (WIN32 OR OpenMP_CXX_FOUND)
   OR version VERSION_LESS 2.6)
  stepdown_skip_plugin(onednn ${priority}
    "Install oneDNN 2.6 or newer (libdnnl-dev), Highway (libhwy-dev) and OpenMP, then build again.")
  return()
endif()

stepdown_sources(sources .)
stepdown_add_plugin(onednn ${priority} SAFE_IN_HOST ${sources})
target_include_directories(stepdown_onednn SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}")
target_link_libraries(stepdown_onednn PRIVATE stepdown_cpu "${DNNL_LIBRARY}" ${openmp})
if(WIN32)
  cmake_path(GET DNNL_LIBRARY PARENT_PATH folder)
  file(COPY "${folder}/../bin/dnnl.dll" DESTINATION "${STEPDOWN_PLUGIN_FOLDER}")
  install(FILES "${folder}/../bin/dnnl.dll" DESTINATION ${STEPDOWN_PLUGIN_DESTINATION})
  install(DIRECTORY "${folder}/../share/doc/onednn" DESTINATION share/doc/stepdown/licences OPTIONAL)
endif()
