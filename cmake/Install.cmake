# What is installed besides the programs and libraries. The folders are always bin and lib, since that
# is how the library finds its plugins and its worker.

include(CMakePackageConfigHelpers)

set(config lib/cmake/stepdown)
write_basic_package_version_file(${config}/stepdownConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/${config}/stepdownConfigVersion.cmake" DESTINATION ${config})
foreach(file stepdownConfig stepdownBundle stepdownLibraries stepdownWriteBundle)
  configure_file(sdk/cmake/${file}.cmake ${config}/${file}.cmake COPYONLY)
  install(FILES sdk/cmake/${file}.cmake DESTINATION ${config})
endforeach()
export(EXPORT stepdown NAMESPACE stepdown:: FILE ${config}/stepdownTargets.cmake)
install(EXPORT stepdown NAMESPACE stepdown:: FILE stepdownTargets.cmake DESTINATION ${config})

install(DIRECTORY "${STEPDOWN_TREE}/share/stepdown/licences" DESTINATION share/stepdown)
install(DIRECTORY docs "${STEPDOWN_TREE}/share/stepdown/licences" DESTINATION share/doc/stepdown)
install(FILES README.md LICENSE NOTICE.md DESTINATION share/doc/stepdown)
if(NOT STEPDOWN_WHEEL)
  configure_file(sdk/cmake/stepdown.pc.in stepdown.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/stepdown.pc" DESTINATION lib/pkgconfig)
endif()
if(WIN32)
  install(DIRECTORY tools/demo/ DESTINATION share/stepdown/demo PATTERN __pycache__ EXCLUDE)
endif()
