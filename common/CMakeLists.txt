# What the core and the shipped plugins both need, and outsiders don't. Nothing here is installed.

stepdown_sources(sources linux windows)
add_library(stepdown_system STATIC ${sources})
target_include_directories(stepdown_system PUBLIC "${PROJECT_SOURCE_DIR}")
if(WIN32)
  target_link_libraries(stepdown_system PRIVATE version)
endif()
