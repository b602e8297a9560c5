set(priority 0)  # After every plugin that was written to come between onednn and reference.
if(NOT TARGET stepdown_cpu)
  stepdown_skip_plugin(simd ${priority} "Install Highway (libhwy-dev), then build again.")
  return()
endif()

stepdown_add_plugin(simd ${priority} SAFE_IN_HOST device.cpp)
target_link_libraries(stepdown_simd PRIVATE stepdown_cpu)
