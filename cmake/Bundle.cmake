# Run by CPack before it packs. The tarball gets every library that Stepdown links, but for the C and
# C++ runtimes, and a file that says which versions of those it needs.

if(NOT CPACK_GENERATOR STREQUAL "TGZ")
  return()
endif()

set(tree "${CPACK_TEMPORARY_DIRECTORY}")
set(bundled "${tree}/lib/stepdown/bundled")
find_program(PATCHELF patchelf REQUIRED)
file(GLOB programs "${tree}/bin/*")
file(GLOB plugins "${tree}/lib/stepdown/*.so")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} MODULES ${plugins} RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
list(FILTER needed EXCLUDE REGEX "libstepdown")
file(MAKE_DIRECTORY "${bundled}")
foreach(library IN LISTS needed)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" real)
  file(COPY_FILE "${real}" "${bundled}/${name}")
  execute_process(COMMAND "${PATCHELF}" --set-rpath "$ORIGIN" "${bundled}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  # dpkg knows some libraries under /lib, which is a link to /usr/lib.
  string(REGEX REPLACE "^/usr/lib/" "*/lib/" pattern "${real}")
  execute_process(COMMAND dpkg-query --search "${pattern}" OUTPUT_VARIABLE owner ERROR_QUIET)
  if(owner MATCHES "^([^:]+):")
    file(COPY_FILE "/usr/share/doc/${CMAKE_MATCH_1}/copyright" "${bundled}/${name}.copyright")
  else()
    message(WARNING "Add the licence of ${real} to the tarball.")
  endif()
endforeach()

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
