set(priority 200)
if(NOT TARGET stepdown_cuda)
  stepdown_skip_plugin(cublas ${priority}
    "For an NVIDIA GPU, install the CUDA toolkit 12 or 13 with cuBLAS, then build with STEPDOWN_CUDA on.")
  return()
endif()

stepdown_add_plugin(cublas ${priority} channels_last.cpp convolution.cpp device.cpp DLPACK_DEVICE 2)
target_link_libraries(stepdown_cublas PRIVATE stepdown_cuda)
