# What the core and the shipped plugins both need, and outsiders don't. Nothing here is installed.

if(WIN32)
  stepdown_sources(sources windows)
  add_library(stepdown_win32 STATIC ${sources})
  target_include_directories(stepdown_win32 PUBLIC "${PROJECT_SOURCE_DIR}")
  target_link_libraries(stepdown_win32 PRIVATE version)
endif()
