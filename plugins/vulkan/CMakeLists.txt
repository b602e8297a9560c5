# It links no library of Vulkan's: the build needs only the headers, and glslc for the shaders.

set(priority 150)
option(STEPDOWN_VULKAN "Build the vulkan plugin if Vulkan's headers and glslc are there" ON)
find_program(STEPDOWN_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin DOC "Compiles the shaders")
find_path(STEPDOWN_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(NOT STEPDOWN_VULKAN)
  stepdown_skip_plugin(vulkan ${priority} "Build again with STEPDOWN_VULKAN=ON.")
  return()
endif()
if(NOT STEPDOWN_GLSLC OR NOT STEPDOWN_VULKAN_INCLUDE)
  stepdown_skip_plugin(vulkan ${priority}
    "Install a shader compiler (glslc) and Vulkan's headers (libvulkan-dev), then build again.")
  return()
endif()

add_subdirectory(shaders)
if(NOT TARGET stepdown_spirv)
  stepdown_skip_plugin(vulkan ${priority} "Install glslc 2022.1 or newer, then build again.")
  return()
endif()

# A folder of links, since the headers' own folder may hold much else, such as another fmt. That of
# the SDK for Windows doesn't.
set(include "${STEPDOWN_VULKAN_INCLUDE}")
if(NOT CMAKE_HOST_WIN32)
  set(include "${CMAKE_CURRENT_BINARY_DIR}/include")
  file(MAKE_DIRECTORY "${include}")
  foreach(folder vulkan vk_video)
    file(CREATE_LINK "${STEPDOWN_VULKAN_INCLUDE}/${folder}" "${include}/${folder}" SYMBOLIC)
  endforeach()
endif()
add_library(stepdown_vulkan_headers INTERFACE)
target_include_directories(stepdown_vulkan_headers SYSTEM INTERFACE "${include}")
if(NOT MSVC)  # Vulkan's structs are meant to be filled in part.
  target_compile_options(stepdown_vulkan_headers INTERFACE -Wno-missing-field-initializers)
endif()

stepdown_sources(sources discovery runtime compiler)
stepdown_add_plugin(vulkan ${priority} STANDBY ${sources} device.cpp)
# Its headers come first, since another library's folder may have older ones.
target_link_libraries(stepdown_vulkan PRIVATE stepdown_vulkan_headers stepdown_gpu stepdown_spirv stepdown_system
                      stepdown_deps::fmt stepdown_deps::xxhash stepdown_deps::json ${CMAKE_DL_LIBS})
if(WIN32)
  target_link_libraries(stepdown_vulkan PRIVATE advapi32 setupapi)
endif()
