# What the CPU plugins share. Without Highway there is no target, and they are left out.
find_path(HWY_INCLUDE_DIR hwy/highway.h)
if(NOT HWY_INCLUDE_DIR)
  return()
endif()

stepdown_sources(sources .)
add_library(stepdown_cpu STATIC ${sources})
stepdown_compile_by_folder(stepdown_cpu)
target_include_directories(stepdown_cpu PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(stepdown_cpu SYSTEM PRIVATE "${HWY_INCLUDE_DIR}")
target_link_libraries(stepdown_cpu PUBLIC stepdown_sdk stepdown_system Threads::Threads ${CMAKE_DL_LIBS})
# Highway's headers are enough, unless its assertions are on.
target_compile_definitions(stepdown_cpu PRIVATE HWY_IS_DEBUG_BUILD=0)

# The files whose loops the compiler is to turn into vector code.
set_source_files_properties(
  kernels/kernels.cpp compiler/conversions.cpp compiler/copies.cpp lowering/attention_in_place.cpp
  lowering/block_weights.cpp lowering/elementwise.cpp lowering/line_winograd.cpp lowering/padding.cpp
  lowering/panels.cpp lowering/quantised_convolution.cpp lowering/recurrent.cpp
  lowering/reductions.cpp lowering/rotary.cpp lowering/winograd.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<BOOL:${MSVC}>>:${STEPDOWN_KERNEL_OPTIMIZATION};-fno-math-errno;-fno-trapping-math>")

# On Arm, GCC would move all of a tile's loads to the front, and so spill its sums.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_property(SOURCE kernels/kernels.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-schedule-insns)
endif()
