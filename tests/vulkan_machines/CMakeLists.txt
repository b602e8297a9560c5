find_file(STEPDOWN_LAVAPIPE_MANIFEST NAMES lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json lvp_icd.json
          PATHS /usr/share PATH_SUFFIXES vulkan/icd.d share/vulkan/icd.d)
find_file(STEPDOWN_VALIDATION_MANIFEST VkLayer_khronos_validation.json
          PATHS /usr/share PATH_SUFFIXES vulkan/explicit_layer.d share/vulkan/explicit_layer.d)
if(NOT TARGET stepdown_vulkan)
  set(why_not "the vulkan plugin is not built")
elseif(NOT STEPDOWN_LAVAPIPE_MANIFEST OR NOT STEPDOWN_VALIDATION_MANIFEST)
  set(why_not "lavapipe or Vulkan's validation layer was not found")
endif()
if(why_not)
  stepdown_skip_tests("${why_not}" vulkan_machines vulkan_failing_calls)
  return()
endif()

function(stepdown_add_stand_in name)
  add_library(vulkan_${name} MODULE ${ARGN})
  target_include_directories(vulkan_${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(vulkan_${name} PRIVATE gpusim_system stepdown_sdk stepdown_vulkan_headers ${CMAKE_DL_LIBS})
  set_target_properties(vulkan_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  add_dependencies(vulkan_machines_tests vulkan_${name})
endfunction()

stepdown_add_program(vulkan_machines .)
# The rules for several cards are tested without a driver.
set(discovery errors linux_system observer visibility)
list(TRANSFORM discovery REPLACE ".+" "${PROJECT_SOURCE_DIR}/plugins/vulkan/discovery/\\0.cpp")
target_sources(vulkan_machines_tests PRIVATE desktop.cpp ${discovery})
target_link_libraries(vulkan_machines_tests PRIVATE stepdown_system stepdown_vulkan_headers ${CMAKE_DL_LIBS})
# Spelt so that the simulation doesn't take these for files of the machine's own.
target_compile_definitions(vulkan_machines_tests PRIVATE
                           STEPDOWN_LAVAPIPE_MANIFEST="/.${STEPDOWN_LAVAPIPE_MANIFEST}"
                           STEPDOWN_VALIDATION_MANIFEST="/.${STEPDOWN_VALIDATION_MANIFEST}")

stepdown_add_stand_in(fault_layer layer/faults.cpp layer/layer.cpp)
foreach(name crashing_driver narrow_plugin no_loader old_loader)
  stepdown_add_stand_in(${name} stand_ins/${name}.cpp)
endforeach()
if(STEPDOWN_SANITIZE MATCHES address)
  find_library(STEPDOWN_LAVAPIPE_LIBRARY vulkan_lvp REQUIRED)
  stepdown_add_stand_in(resident_driver stand_ins/resident_driver.cpp)
  target_link_options(vulkan_resident_driver PRIVATE LINKER:--no-as-needed LINKER:-z,nodelete)
  target_link_libraries(vulkan_resident_driver PRIVATE "${STEPDOWN_LAVAPIPE_LIBRARY}")
endif()

stepdown_add_test(vulkan_machines vulkan_machines_tests --gtest_filter=-*Calls.*)
stepdown_add_test(vulkan_failing_calls vulkan_machines_tests --gtest_filter=*Calls.*)
