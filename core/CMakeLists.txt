stepdown_find_headers(protozero protozero/pbf_reader.hpp libprotozero-dev)
stepdown_find_headers(xxhash xxhash.h libxxhash-dev)
stepdown_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)

stepdown_sources(sources os base graph reference onnx options plugin self_test probe isolation chain
                 plan session train)
if(WIN32)
  set(system advapi32)
else()
  stepdown_find_headers(boost_dll boost/dll/shared_library.hpp libboost-dev)
  target_compile_definitions(boost_dll INTERFACE BOOST_DLL_USE_STD_FS)
  set(system boost_dll ${CMAKE_DL_LIBS})
endif()
add_library(stepdown_core STATIC ${sources})
stepdown_compile_by_folder(stepdown_core)
target_include_directories(stepdown_core PUBLIC "${PROJECT_SOURCE_DIR}")
set_source_files_properties(session/report.cpp api/stepdown.cpp
                            PROPERTIES COMPILE_DEFINITIONS STEPDOWN_VERSION="${PROJECT_VERSION}")
target_link_libraries(stepdown_core
  PUBLIC stepdown_sdk fmt::fmt Threads::Threads
  PRIVATE stepdown_system ${system} dlpack protozero xxhash nlohmann_json::nlohmann_json)
set_source_files_properties(reference/matmul.cpp reference/windows.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

add_library(stepdown SHARED api/dlpack.cpp api/errors.cpp api/flat.cpp api/outputs.cpp api/state.cpp
            api/stepdown.cpp api/trainer.cpp)
target_sources(stepdown PRIVATE api/json.cpp)
target_compile_definitions(stepdown PRIVATE STEPDOWN_BUILDING)
if(STEPDOWN_TESTS AND NOT WIN32)
  target_compile_options(stepdown PRIVATE -g)  # For abidiff.
endif()
stepdown_compile_by_folder(stepdown)
target_link_libraries(stepdown PUBLIC stepdown_sdk PRIVATE stepdown_core dlpack nlohmann_json::nlohmann_json)
set_target_properties(stepdown PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
stepdown_export_only_the_api(stepdown)
if(SKBUILD)  # A wheel can't hold links.
  set_property(TARGET stepdown PROPERTY VERSION)
  set(links NAMELINK_SKIP)
endif()
install(TARGETS stepdown EXPORT stepdown RUNTIME DESTINATION bin ARCHIVE DESTINATION lib
        LIBRARY DESTINATION lib ${links})
