# The commands. The worker has its own file, since an app needs it and none of this.

stepdown_find_headers(cli11 CLI/CLI.hpp libcli11-dev)
if(WIN32)
  stepdown_find_headers(stb_headers stb/stb_image.h libstb-dev)
  add_library(stepdown_stb STATIC common/stb.c)
  target_link_libraries(stepdown_stb PUBLIC stepdown_deps::stb_headers)
  target_compile_options(stepdown_stb PRIVATE -w)
  set(STB_LIBRARY stepdown_stb)
else()
  find_library(STB_LIBRARY stb REQUIRED)
endif()
find_package(ZLIB REQUIRED)
stepdown_find_headers(exif libexif/exif-data.h libexif-dev)
find_library(EXIF_LIBRARY exif REQUIRED)
target_link_libraries(stepdown_deps::exif INTERFACE "${EXIF_LIBRARY}")
stepdown_find_headers(minizip minizip/unzip.h libminizip-dev)
find_library(MINIZIP_LIBRARY minizip REQUIRED)
target_link_libraries(stepdown_deps::minizip INTERFACE "${MINIZIP_LIBRARY}" ZLIB::ZLIB)

stepdown_sources(sources common)
add_library(stepdown_tools STATIC ${sources})
target_include_directories(stepdown_tools PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(stepdown_tools PUBLIC stepdown stepdown_deps::cli11 stepdown_deps::fmt stepdown_deps::json)

file(GLOB sources CONFIGURE_DEPENDS rtinfo/*.cpp)
add_executable(rtinfo ${sources})
target_link_libraries(rtinfo PRIVATE stepdown_tools)

# The core serves to read tensor files, and for `verify` and `check-plugin`, which look inside.
stepdown_sources(sources stepdown)
add_executable(stepdown_command ${sources})
set_target_properties(stepdown_command PROPERTIES OUTPUT_NAME stepdown)
target_link_libraries(stepdown_command PRIVATE stepdown_tools stepdown_core stepdown_deps::protozero
                      stepdown_deps::exif stepdown_deps::minizip ZLIB::ZLIB "${STB_LIBRARY}")

# Nothing here is hot, and the command line and JSON libraries take long to compile.
foreach(target stepdown_tools rtinfo stepdown_command)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

if(WIN32)
  enable_language(RC)
  foreach(target rtinfo stepdown_command)
    target_sources(${target} PRIVATE common/$<IF:$<BOOL:${MSVC}>,utf8.manifest,manifest.rc>)
  endforeach()
  set_source_files_properties(common/windows_terminal.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

stepdown_install(TARGETS rtinfo stepdown_command DESTINATION bin)
