# Gathers the licences in the build tree, from where both an installation and an app's bundle take them.
# They are not only in share/doc, since most containers install no such folder.

set(packages libcli11-dev libdlpack-dev libdnnl-dev libexif-dev libfmt-dev libhwy-dev libminizip-dev
             libprotozero-dev libstb-dev libvulkan-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev)
if(MINGW)
  list(APPEND packages mingw-w64-common)
endif()
if(STEPDOWN_WHEEL)  # What oneDNN links. In the tarball, those have their licences beside them.
  list(APPEND packages libgomp1 ocl-icd-libopencl1)
endif()

foreach(tree IN LISTS STEPDOWN_TREES)
  set(folder "${tree}/share/stepdown/licences")
  configure_file(LICENSE "${folder}/LICENSE" COPYONLY)
  configure_file(NOTICE.md "${folder}/NOTICE.md" COPYONLY)
  foreach(package IN LISTS packages)
    string(REPLACE -dev "" name ${package})
    if(EXISTS /usr/share/doc/${package}/copyright)
      file(COPY_FILE /usr/share/doc/${package}/copyright "${folder}/${name}.txt" ONLY_IF_DIFFERENT)
    endif()
  endforeach()
endforeach()
