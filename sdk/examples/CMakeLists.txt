cmake_minimum_required(VERSION 3.22)
project(stepdown_examples LANGUAGES C CXX)

find_package(stepdown REQUIRED)

add_executable(classify_c classify.c)
add_executable(classify_cpp classify.cpp)
target_link_libraries(classify_c PRIVATE stepdown::c)
target_link_libraries(classify_cpp PRIVATE stepdown::stepdown)
