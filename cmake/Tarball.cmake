# Run by CPack before it packs. The tarball gets every library that Stepdown links, but for the C and
# C++ runtimes, and a file that says which versions of those it needs.

if(NOT CPACK_GENERATOR STREQUAL "TGZ")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/../sdk/cmake/stepdownLibraries.cmake")

set(CMAKE_LIBRARY_ARCHITECTURE ${CPACK_LIBRARY_ARCHITECTURE})
set(tree "${CPACK_TEMPORARY_DIRECTORY}")
set(bundled "${tree}/lib/stepdown/bundled")
file(GLOB programs "${tree}/bin/*")
file(GLOB plugins "${tree}/lib/stepdown/*.so")
stepdown_copy_libraries(OF ${programs} ${plugins} "${tree}/lib/libstepdown.so" TO "${bundled}" SYSTEM Linux)

file(GLOB libraries "${bundled}/*" "${tree}/lib/libstepdown.so" "${tree}/lib/stepdown-onnxruntime/*.so")
list(FILTER libraries EXCLUDE REGEX "copyright$")
execute_process(COMMAND objdump --private-headers ${programs} ${plugins} ${libraries}
                OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
foreach(runtime GLIBC GLIBCXX)
  string(REGEX MATCHALL "${runtime}_[0-9.]+" versions "${headers}")
  list(SORT versions COMPARE NATURAL)
  list(GET versions -1 ${runtime})
endforeach()
string(REPLACE "GLIBC_" "glibc " GLIBC "${GLIBC}")
file(WRITE "${tree}/REQUIREMENTS.txt"
     "This tree runs from any folder. It needs ${GLIBC} or newer, and a libstdc++ with ${GLIBCXX}.\n")
