# What the Python files here run under Wine.

add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-O0>)
enable_language(RC)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fakes")
add_subdirectory(../gpusim gpusim)

add_library(template MODULE ../../sdk/template/plugin.cpp)
add_library(plain MODULE ../plugins/fakes/plain.c)
add_library(rogue MODULE ../plugins/fakes/rogue.cpp ../plugins/fakes/windows_mischief.cpp)
target_link_libraries(rogue PRIVATE gpusim_system stepdown_system)

# A plugin that imports libmiddle.dll, which imports libbottom.dll.
add_library(bottom SHARED link.c)
add_library(middle SHARED link.c)
add_library(needy MODULE link.c ../plugins/fakes/plain.c)
target_compile_definitions(bottom PRIVATE GIVES=bottom_v2)
target_compile_definitions(middle PRIVATE GIVES=middle NEEDS=bottom_v2)
target_compile_definitions(needy PRIVATE GIVES=top NEEDS=middle)
target_link_libraries(middle PRIVATE bottom)
target_link_libraries(needy PRIVATE middle)

# A plugin that fails to start, and the DLL that it imports, whose version the tests write.
add_library(older SHARED link.c ../gpusim/driver/version.rc)
add_library(fussy MODULE link.c)
target_compile_definitions(older PRIVATE GIVES=lock)
target_compile_definitions(fussy PRIVATE GIVES=top NEEDS=lock FAILS_TO_START)
target_link_libraries(fussy PRIVATE older)

foreach(plugin template plain rogue needy)
  target_include_directories(${plugin} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${plugin} PRIVATE stepdown_sdk)
endforeach()

add_executable(c_host ../sdk/c_host.c)
add_executable(threads_host threads_host.cpp)
add_executable(inquire inquire.cpp)
add_executable(processes processes.cpp)
target_link_libraries(processes PRIVATE stepdown_system)
target_link_libraries(inquire PRIVATE stepdown_system)
target_link_libraries(c_host PRIVATE stepdown)
target_link_libraries(threads_host PRIVATE stepdown)
