# The compiler that all the GPU plugins share. It includes no vendor's header.

stepdown_sources(sources .)
add_library(stepdown_gpu STATIC EXCLUDE_FROM_ALL ${sources})
stepdown_compile_by_folder(stepdown_gpu)
target_include_directories(stepdown_gpu PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(stepdown_gpu PUBLIC stepdown_sdk PRIVATE stepdown_deps::fmt)
