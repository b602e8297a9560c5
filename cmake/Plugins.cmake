# The plugins that ship with Stepdown.

# Beside the library.
if(WIN32)
  set(STEPDOWN_PLUGIN_DESTINATION bin/stepdown)
else()
  set(STEPDOWN_PLUGIN_DESTINATION lib/stepdown)
endif()
set(STEPDOWN_PLUGIN_FOLDER "${STEPDOWN_TREE}/${STEPDOWN_PLUGIN_DESTINATION}")

function(_stepdown_write_manifest name priority extra)
  set(library "libstepdown_${name}${CMAKE_SHARED_MODULE_SUFFIX}")
  foreach(tree IN LISTS STEPDOWN_TREES)
    set(manifest "${tree}/${STEPDOWN_PLUGIN_DESTINATION}/${name}.plugin.json")
    file(CONFIGURE OUTPUT "${manifest}" CONTENT
         "{\"name\": \"${name}\", \"priority\": ${priority}, \"library\": \"${library}\"${extra}}\n")
  endforeach()
  stepdown_install(FILES "${STEPDOWN_PLUGIN_FOLDER}/${name}.plugin.json" DESTINATION ${STEPDOWN_PLUGIN_DESTINATION})
endfunction()

# Makes the target stepdown_<name> from the sources that follow. SAFE_IN_HOST marks a plugin that
# uses no driver. DLPACK_DEVICE is the `device_type` of its stepdown_exchange. STANDBY marks one
# that the default chain passes over while an earlier backend has a GPU.
function(stepdown_add_plugin name priority)
  cmake_parse_arguments(arg "SAFE_IN_HOST;STANDBY" DLPACK_DEVICE "" ${ARGN})
  string(TOLOWER ${arg_SAFE_IN_HOST} safe)
  add_library(stepdown_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  stepdown_compile_by_folder(stepdown_${name})
  target_link_libraries(stepdown_${name} PRIVATE stepdown_sdk)
  target_include_directories(stepdown_${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  set_target_properties(stepdown_${name} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY "${STEPDOWN_PLUGIN_FOLDER}")
  set_property(TARGET stepdown_${name} PROPERTY INSTALL_RPATH "$ORIGIN/bundled" ${STEPDOWN_USERS_RPATH})
  stepdown_export_only_the_api(stepdown_${name})
  stepdown_install(TARGETS stepdown_${name} DESTINATION ${STEPDOWN_PLUGIN_DESTINATION})
  set_property(GLOBAL APPEND PROPERTY STEPDOWN_PLUGIN_TARGETS stepdown_${name})
  set(extra ", \"safe_in_host\": ${safe}")
  if(arg_DLPACK_DEVICE)
    string(APPEND extra ", \"dlpack_device\": ${arg_DLPACK_DEVICE}")
  endif()
  if(arg_STANDBY)
    string(APPEND extra ", \"standby\": true")
  endif()
  _stepdown_write_manifest(${name} ${priority} "${extra}")
endfunction()

# A plugin that can't be built still gets a row in rtinfo, with this remedy.
function(stepdown_skip_plugin name priority remedy)
  message(STATUS "Leaving out the ${name} plugin. ${remedy}")
  _stepdown_write_manifest(${name} ${priority} ", \"not_built\": \"${remedy}\"")
endfunction()
