add_library(stepdown_sdk INTERFACE)
add_library(stepdown::sdk ALIAS stepdown_sdk)
set_target_properties(stepdown_sdk PROPERTIES EXPORT_NAME sdk)
target_include_directories(stepdown_sdk INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                                  $<INSTALL_INTERFACE:include>)
install(TARGETS stepdown_sdk EXPORT stepdown)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY template examples DESTINATION share/stepdown PATTERN __pycache__ EXCLUDE)

# The build tree serves `stepdown new-plugin` too.
foreach(file CMakeLists.txt plugin.cpp README.md own_memory/plugin.cpp own_memory/mock_driver.hpp)
  configure_file(template/${file} "${PROJECT_BINARY_DIR}/share/stepdown/template/${file}" COPYONLY)
endforeach()
