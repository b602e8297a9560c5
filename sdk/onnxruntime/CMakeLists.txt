# ONNX Runtime's C API over Stepdown's. It gets a folder of its own, where no loader looks unasked.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder of ONNX Runtime's onnxruntime_c_api.h, from 1.24 or later")
set(api_version 0)
if(EXISTS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h")
  file(STRINGS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h" line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${line}")
endif()
if(api_version LESS 24)
  message(STATUS "Leaving out ONNX Runtime's C API. To build it, set ONNXRUNTIME_INCLUDE_DIR to the folder of "
                 "onnxruntime_c_api.h, from ONNX Runtime 1.24 or later.")
  return()
endif()

# A program that was linked with ONNX Runtime asks for a symbol version that names the exact release, and the
# loader refuses a library that lacks it. So each release, past or to come, gets an empty version. The symbols
# themselves have none, and then satisfy any.
set(versions "STEPDOWN { local: _Z*; };\n")
foreach(minor RANGE 63)
  foreach(patch RANGE 7)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
set(script "${CMAKE_CURRENT_BINARY_DIR}/versions.map")
file(CONFIGURE OUTPUT "${script}" CONTENT "${versions}")

set(destination lib/stepdown-onnxruntime)
stepdown_sources(sources .)
add_library(stepdown_onnxruntime SHARED ${sources})
stepdown_compile_by_folder(stepdown_onnxruntime)
target_include_directories(stepdown_onnxruntime PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(stepdown_onnxruntime SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_compile_definitions(stepdown_onnxruntime PRIVATE STEPDOWN_VERSION="${PROJECT_VERSION}")
target_link_libraries(stepdown_onnxruntime PRIVATE stepdown stepdown_deps::json Threads::Threads)
# RunAsync's thread may still be returning when the host unloads the library, so it stays loaded.
target_link_options(stepdown_onnxruntime PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
set_target_properties(stepdown_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime LINK_DEPENDS "${script}"
                                                      LIBRARY_OUTPUT_DIRECTORY "${STEPDOWN_TREE}/${destination}")
set_property(TARGET stepdown_onnxruntime PROPERTY INSTALL_RPATH "$ORIGIN/.." ${STEPDOWN_USERS_RPATH})
stepdown_install(TARGETS stepdown_onnxruntime DESTINATION ${destination})

if(NOT STEPDOWN_WHEEL)  # A wheel can't hold links.
  foreach(tree IN LISTS STEPDOWN_TREES)
    file(MAKE_DIRECTORY "${tree}/${destination}")
    file(CREATE_LINK libonnxruntime.so "${tree}/${destination}/libonnxruntime.so.1" SYMBOLIC)
  endforeach()
  stepdown_install(FILES "${STEPDOWN_TREE}/${destination}/libonnxruntime.so.1" DESTINATION ${destination})
endif()
