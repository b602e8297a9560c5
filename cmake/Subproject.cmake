# Under add_subdirectory or FetchContent. Stepdown keeps the parent's toolchain, build type and
# sanitizers, and undoes for its own folder those settings that would break it. Nothing here
# reaches the parent.

option(STEPDOWN_ALWAYS_OPTIMIZE "Optimise Stepdown's own code whatever the build type" ON)

# project() lends its version to a parent that has none, and CPack would name the parent's packages by it.
if(stepdown_parents_version STREQUAL "")
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_AUTOMOC OFF)
set(CMAKE_AUTOUIC OFF)
# The parent's headers would be found before ours, and its libraries may link Stepdown.
set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES "")
set_property(DIRECTORY PROPERTY LINK_LIBRARIES "")

# These follow the parent's flags, and so override them. Stepdown needs exceptions, RTTI and NaNs.
if(MSVC)
  add_compile_options(/EHsc /GR /fp:precise)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fexceptions;-frtti;-fno-fast-math>")
endif()
if(NOT STEPDOWN_WERROR)  # The parent's -Werror is for its own code.
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-w>)
endif()

# Unoptimised kernels are of no use even to debug an app with.
if(STEPDOWN_ALWAYS_OPTIMIZE)
  string(REGEX REPLACE "/RTC[1csu]+" "" CMAKE_CXX_FLAGS_DEBUG "${CMAKE_CXX_FLAGS_DEBUG}")  # MSVC refuses both.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O2>)
  add_compile_definitions(NDEBUG)
endif()

# Runs when all the targets are there.
function(_stepdown_finish_subproject)
  get_property(plugins GLOBAL PROPERTY STEPDOWN_PLUGIN_TARGETS)
  # An app links only the library, and may be all that is built.
  add_dependencies(stepdown stepdown-worker ${plugins})

  # These find each other by their names and places, which the parent's settings for a configuration
  # would change.
  set(targets stepdown stepdown-worker ${plugins})
  if(TARGET stepdown_command)
    list(APPEND targets rtinfo stepdown_command)
  endif()
  if(TARGET stepdown_onnxruntime)
    list(APPEND targets stepdown_onnxruntime)
  endif()
  foreach(target IN LISTS targets)
    foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
      string(TOUPPER "${config}" config)
      set_property(TARGET ${target} PROPERTY ${config}_POSTFIX)
      set_property(TARGET ${target} PROPERTY RUNTIME_OUTPUT_DIRECTORY_${config})
      set_property(TARGET ${target} PROPERTY LIBRARY_OUTPUT_DIRECTORY_${config})
    endforeach()
  endforeach()
endfunction()
cmake_language(DEFER CALL _stepdown_finish_subproject)
