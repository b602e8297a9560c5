set(priority 300)
find_path(STEPDOWN_CUDNN_INCLUDE cudnn_graph.h HINTS "${STEPDOWN_CUDA_INCLUDE}" ENV CUDNN_PATH
          PATH_SUFFIXES include)
if(NOT TARGET stepdown_cuda OR NOT STEPDOWN_CUDNN_INCLUDE)
  stepdown_skip_plugin(cudnn ${priority}
    "For an NVIDIA GPU, install the CUDA toolkit 12 or 13 and cuDNN 9's headers, then build with STEPDOWN_CUDA on.")
  return()
endif()

stepdown_add_plugin(cudnn ${priority} device.cpp graph.cpp library.cpp plan.cpp DLPACK_DEVICE 2)
target_include_directories(stepdown_cudnn SYSTEM PRIVATE "${STEPDOWN_CUDNN_INCLUDE}")
target_link_libraries(stepdown_cudnn PRIVATE stepdown_cuda)
