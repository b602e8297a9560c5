# The headers alone, for plugins. stepdown::c_sdk asks for no standard.
add_library(stepdown_c_sdk INTERFACE)
add_library(stepdown::c_sdk ALIAS stepdown_c_sdk)
set_target_properties(stepdown_c_sdk PROPERTIES EXPORT_NAME c_sdk)
if(PROJECT_IS_TOP_LEVEL)
  set(kind "")
else()
  set(kind SYSTEM)  # As installed headers are, so that the parent's warnings pass over them.
endif()
target_include_directories(stepdown_c_sdk ${kind} INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_include_directories(stepdown_c_sdk INTERFACE $<INSTALL_INTERFACE:include>)

# stepdown::sdk raises its users to C++20, but for a project in plain C, which can't be asked for that.
add_library(stepdown_sdk INTERFACE)
add_library(stepdown::sdk ALIAS stepdown_sdk)
set_target_properties(stepdown_sdk PROPERTIES EXPORT_NAME sdk)
target_link_libraries(stepdown_sdk INTERFACE stepdown_c_sdk)
target_compile_features(stepdown_sdk INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
# Projects may read this property of it.
target_include_directories(stepdown_sdk INTERFACE $<INSTALL_INTERFACE:include>)

stepdown_install(TARGETS stepdown_sdk stepdown_c_sdk EXPORT stepdown)
stepdown_install(DIRECTORY include/ DESTINATION include)
stepdown_install(DIRECTORY template examples DESTINATION share/stepdown PATTERN __pycache__ EXCLUDE)

# The build tree serves `stepdown new-plugin` too.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" template/*)
foreach(tree IN LISTS STEPDOWN_TREES)
  foreach(file IN LISTS files)
    configure_file(${file} "${tree}/share/stepdown/${file}" COPYONLY)
  endforeach()
endforeach()
