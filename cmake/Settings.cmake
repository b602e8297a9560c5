# How everything here is compiled, and where it lands.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# -O3 takes longer to build and pays only in kernels, which ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the layout of an installed one, and both can be moved.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/stepdown/bundled")

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion)
if(STEPDOWN_WERROR)
  add_compile_options(-Werror)
endif()
if(STEPDOWN_SANITIZE)
  add_compile_options(-fsanitize=${STEPDOWN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${STEPDOWN_SANITIZE})
endif()

if(STEPDOWN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# Hidden visibility doesn't cover what the standard library's templates instantiate.
function(stepdown_export_only_the_api target)
  set(script "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# For a library that is only headers and ships no CMake package.
function(stepdown_find_headers target header package)
  find_path(${target}_INCLUDE_DIR "${header}")
  if(NOT ${target}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} was not found. On Debian and Ubuntu it is in ${package}.")
  endif()
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE "${${target}_INCLUDE_DIR}")
endfunction()

find_package(Threads REQUIRED)
find_package(fmt 8 QUIET)
find_package(nlohmann_json 3.10 QUIET)
if(NOT fmt_FOUND OR NOT nlohmann_json_FOUND)
  message(FATAL_ERROR "fmt or nlohmann-json was not found. On Debian and Ubuntu, `tools/dev build` installs "
                      "all that Stepdown needs; docs/installing.md lists it.")
endif()
