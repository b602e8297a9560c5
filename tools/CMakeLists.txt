stepdown_find_headers(cli11 CLI/CLI.hpp libcli11-dev)
find_library(STB_LIBRARY stb REQUIRED)
find_package(ZLIB REQUIRED)

add_library(stepdown_tools STATIC common/command.cpp common/shapes.cpp)
target_include_directories(stepdown_tools PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(stepdown_tools PUBLIC stepdown cli11 fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS rtinfo/*.cpp)
add_executable(rtinfo ${sources})
target_link_libraries(rtinfo PRIVATE stepdown_tools)

# The core serves to read tensor files, and for `verify` and `check-plugin`, which look inside.
file(GLOB sources CONFIGURE_DEPENDS stepdown/*.cpp)
add_executable(stepdown_command ${sources})
set_target_properties(stepdown_command PROPERTIES OUTPUT_NAME stepdown)
target_link_libraries(stepdown_command PRIVATE stepdown_tools stepdown_core protozero ZLIB::ZLIB
                                               "${STB_LIBRARY}")

# Nothing here is hot, and the command line and JSON libraries take long to compile.
foreach(target stepdown_tools rtinfo stepdown_command)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

add_executable(stepdown-worker worker/main.cpp)
target_link_libraries(stepdown-worker PRIVATE stepdown_core protozero)

install(TARGETS rtinfo stepdown_command stepdown-worker DESTINATION bin)
