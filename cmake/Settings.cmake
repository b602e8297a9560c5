# How everything here is compiled, and where it lands.

get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
set(STEPDOWN_WHEEL OFF)
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT is_multi_config)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(STEPDOWN_WHEEL ${SKBUILD})  # In a subproject, the wheel would be the parent's.
endif()

# -O3 takes longer to build and pays only in kernels, which ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(MSVC)
  set(STEPDOWN_KERNEL_OPTIMIZATION "")
elseif(STEPDOWN_ALWAYS_OPTIMIZE)
  set(STEPDOWN_KERNEL_OPTIMIZATION -O3)
else()
  set(STEPDOWN_KERNEL_OPTIMIZATION $<$<CONFIG:Release>:-O3>)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an installed one, and both can be moved. A multi-config generator
# has a tree for each configuration. STEPDOWN_TREE is a generator expression for the one being built,
# and STEPDOWN_TREES lists them all, for the files that are written while configuring.
if(is_multi_config)
  set(STEPDOWN_TREE "${PROJECT_BINARY_DIR}/$<CONFIG>")
  list(TRANSFORM CMAKE_CONFIGURATION_TYPES PREPEND "${PROJECT_BINARY_DIR}/" OUTPUT_VARIABLE STEPDOWN_TREES)
else()
  set(STEPDOWN_TREE "${PROJECT_BINARY_DIR}")
  set(STEPDOWN_TREES "${PROJECT_BINARY_DIR}")
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${STEPDOWN_TREE}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${STEPDOWN_TREE}/lib")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(STEPDOWN_USERS_RPATH ${CMAKE_INSTALL_RPATH})
list(PREPEND CMAKE_INSTALL_RPATH "$ORIGIN/../lib" "$ORIGIN/../lib/stepdown/bundled")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Or CMake would pad the RUNPATH with empty entries, which the loader takes for the current folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

if(MSVC)
  add_compile_options(/W3 /permissive- /utf-8 /bigobj)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wno-sign-conversion>")
  if(STEPDOWN_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
  endif()
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # Or GCC would fuse a * b + c, and so round an index or a quantised value otherwise than on x86-64.
  # The kernels ask for fused multiply-adds by name. The second hides notes on the ABI of GCC 9.
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ffp-contract=off;-Wno-psabi>")
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${STEPDOWN_TREE}/bin")
  set(CMAKE_SHARED_LIBRARY_PREFIX lib)
  set(CMAKE_SHARED_MODULE_PREFIX lib)
endif()
if(MINGW)
  # GCC can't align the stack for AVX on Windows.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wa,-mbig-obj,-muse-unaligned-vector-move>")
  add_link_options(-static)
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

function(stepdown_install)
  if(STEPDOWN_INSTALL)
    install(${ARGV})
  endif()
endfunction()

# Hidden visibility doesn't cover what the standard library's templates instantiate.
function(stepdown_export_only_the_api target)
  if(WIN32)
    return()
  endif()
  set(script "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# The .cpp files in and below these folders, but for those of the other system.
function(stepdown_sources result)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  if(WIN32)
    list(FILTER found EXCLUDE REGEX "(^|/)linux[/_]")
  else()
    list(FILTER found EXCLUDE REGEX "(^|/)windows[/_]")
  endif()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Compiles each folder's sources as one, which takes less than half the time. Those that include the
# system's headers stay apart, for their macros.
function(stepdown_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "^/|(^|/)(linux|windows)_|\\.c$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "of_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
