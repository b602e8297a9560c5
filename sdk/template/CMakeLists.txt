cmake_minimum_required(VERSION 3.22)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(stepdown_@NAME@ LANGUAGES CXX)

find_package(stepdown REQUIRED HINTS "@PREFIX@")

add_library(stepdown_@NAME@ MODULE plugin.cpp)
target_link_libraries(stepdown_@NAME@ PRIVATE stepdown::sdk)
set_target_properties(stepdown_@NAME@ PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS stepdown_@NAME@ DESTINATION lib/stepdown)
