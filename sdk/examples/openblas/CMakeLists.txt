cmake_minimum_required(VERSION 3.22)
project(stepdown_openblas LANGUAGES C)

find_package(stepdown REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)

add_library(stepdown_openblas MODULE plugin.c)
set_target_properties(stepdown_openblas PROPERTIES
  C_STANDARD 99
  C_STANDARD_REQUIRED ON
  C_EXTENSIONS OFF
  C_VISIBILITY_PRESET hidden)
target_compile_options(stepdown_openblas PRIVATE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)
target_link_libraries(stepdown_openblas PRIVATE
  stepdown::c_sdk PkgConfig::openblas Threads::Threads ${CMAKE_DL_LIBS})
