add_executable(stepdown-worker main.cpp)
target_link_libraries(stepdown-worker PRIVATE stepdown_core stepdown_deps::protozero)
# In an app's bundle it lies beside the library.
set_property(TARGET stepdown-worker PROPERTY INSTALL_RPATH "$ORIGIN/stepdown/bundled" "$ORIGIN" ${CMAKE_INSTALL_RPATH})
if(WIN32)
  enable_language(RC)
  target_sources(stepdown-worker PRIVATE ../common/$<IF:$<BOOL:${MSVC}>,utf8.manifest,manifest.rc>)
endif()
stepdown_install(TARGETS stepdown-worker DESTINATION bin)
