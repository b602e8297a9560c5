cmake_minimum_required(VERSION 3.22)
project(stepdown VERSION 0.0.1 LANGUAGES C CXX)

option(STEPDOWN_TESTS "Build the tests" OFF)
option(STEPDOWN_WERROR "Treat warnings as errors" OFF)
set(STEPDOWN_SANITIZE "" CACHE STRING "Sanitizers, as in address,undefined")

include(cmake/Settings.cmake)
include(cmake/Plugins.cmake)

add_subdirectory(sdk)
add_subdirectory(core)
add_subdirectory(plugins/onednn)
add_subdirectory(tools)
if(STEPDOWN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
