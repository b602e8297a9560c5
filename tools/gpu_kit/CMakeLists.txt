# The kit's `run`. It starts the test programs, so it is built with them, and lands among them.

stepdown_sources(sources .)
add_executable(gpu_kit ${sources})
stepdown_compile_by_folder(gpu_kit)
target_include_directories(gpu_kit PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(gpu_kit PRIVATE STEPDOWN_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpu_kit PRIVATE stepdown_deps::cli11 stepdown_deps::fmt stepdown_deps::json)
add_dependencies(gpu_kit rtinfo stepdown_command stepdown-worker stepdown_cublas stepdown_cudnn
                 gpu_tests conformance_tests training_tests simulate)
if(TARGET stepdown_vulkan)
  add_dependencies(gpu_kit stepdown_vulkan)
endif()
