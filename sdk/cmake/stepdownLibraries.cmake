# Finds and copies the libraries that programs and plugins link. It serves scripts: the one that writes
# an app's bundle, and the one that makes Stepdown's own tarball.

cmake_policy(VERSION 3.22)

# These must be the ones of the machine that runs the app: the C and C++ runtimes, and all that belongs
# to a GPU's driver or to NVIDIA. Stepdown's own library is copied by name.
set(_stepdown_never_copied_Linux
    "^(ld-linux.*|lib(c|m|mvec|dl|rt|util|resolv|pthread|gcc_s|stdc\\+\\+|(a|t|l|ub)san))\\.so"
    "^lib(cuda|cudart|cublas|cublasLt|cudnn.*|cufft.*|cufile.*|cupti|curand|cusolver.*|cusparse.*|cutensor.*)\\.so"
    "^lib(nccl|npp.*|nvidia.*|nvinfer.*|nvrtc.*|nvJitLink|nvToolsExt|nvblas|nvcuvid|nvjpeg|nvonnxparser|nvvm)\\.so"
    "^lib(vulkan.*|VkLayer.*)\\.so"
    "^libstepdown\\.so")
set(_stepdown_never_copied_Windows
    "^(api|ext)-ms-" "^(msvcp|vcruntime|vcomp|concrt|ucrtbase)[0-9_a-z]*\\.dll"
    "^(cudart|cublas|cudnn|cufft|cupti|curand|cusolver|cusparse|cutensor|npp)"
    "^(nvcuda|nvml|nvapi|nvinfer|nvrtc|nvjitlink|nvtoolsext|nvblas|nvcuvid|nvjpeg|nvonnxparser|nvvm)"
    "^vulkan-1\\.dll"
    "^libstepdown\\.dll")

if(NOT CMAKE_OBJDUMP)
  set(CMAKE_OBJDUMP objdump)
endif()

# Makes the ELF file look for libraries in `rpath`, if it needs any of those in the folder `bundled`. The
# files of Stepdown's packages do so already, and so need no patchelf.
function(stepdown_point_at_libraries file rpath bundled)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" --private-headers "${file}"
                  OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  set(first_searched "")
  if(headers MATCHES "\n +R(UN)?PATH +([^:\n]*)")
    set(first_searched "${CMAKE_MATCH_2}")
  endif()
  if(first_searched STREQUAL rpath)
    return()
  endif()

  string(REGEX MATCHALL "NEEDED +[^\n]+" needed "${headers}")
  list(TRANSFORM needed REPLACE "NEEDED +" "")
  foreach(name IN LISTS needed)
    if(NOT EXISTS "${bundled}/${name}")
      continue()
    endif()
    find_program(STEPDOWN_PATCHELF patchelf)
    if(NOT STEPDOWN_PATCHELF)
      cmake_path(GET file FILENAME user)
      message(FATAL_ERROR "It takes patchelf to make ${user} find the bundled ${name}. Install it, with apt or "
                          "pip, or leave out the plugin that needs ${name}.")
    endif()
    execute_process(COMMAND "${STEPDOWN_PATCHELF}" --set-rpath "${rpath}" "${file}" COMMAND_ERROR_IS_FATAL ANY)
    return()
  endforeach()
endfunction()

# Writes the licence of a library to the file `copy`: the one that lies beside it, or that of its Debian package.
function(_stepdown_copy_licence library copy)
  if(EXISTS "${library}.copyright")
    file(COPY_FILE "${library}.copyright" "${copy}")
    return()
  endif()
  # dpkg knows some libraries under /lib, which is a link to /usr/lib.
  file(REAL_PATH "${library}" real)
  string(REGEX REPLACE "^/usr/lib/" "*/lib/" pattern "${real}")
  execute_process(COMMAND dpkg-query --search "${pattern}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS "/usr/share/doc/${package}/copyright")
    file(COPY_FILE "/usr/share/doc/${package}/copyright" "${copy}")
  elseif(NOT library MATCHES "/stepdown\\.libs/|/dnnl\\.dll$")  # Those are among Stepdown's own licences.
    message(WARNING "No licence was found for ${library}. Ship it yourself, or put it in ${library}.copyright.")
  endif()
endfunction()

# stepdown_copy_libraries(OF <file>... TO <folder> SYSTEM Linux|Windows [DIRECTORIES <folder>...])
#
# Copies all that the files link, at any depth, each with its licence as NAME.copyright. The copies find
# each other. DIRECTORIES are searched after the places where the loader would look.
function(stepdown_copy_libraries)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "TO;SYSTEM" "OF;DIRECTORIES")
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${arg_OF} DIRECTORIES ${arg_DIRECTORIES}
       RESOLVED_DEPENDENCIES_VAR libraries UNRESOLVED_DEPENDENCIES_VAR missing CONFLICTING_DEPENDENCIES_PREFIX twice
       PRE_EXCLUDE_REGEXES ${_stepdown_never_copied_${arg_SYSTEM}})
  # A cross-compiler's machine has none of Windows's own DLLs.
  if(missing AND arg_SYSTEM STREQUAL "Linux")
    list(JOIN missing ", " missing)
    message(FATAL_ERROR "Stepdown or a plugin links ${missing}, which can't be found. Install that, or name its "
                        "folder in DIRECTORIES.")
  endif()
  # A process loads only one library of each name, too.
  foreach(name IN LISTS twice_FILENAMES)
    list(GET twice_${name} 0 first)
    list(APPEND libraries "${first}")
  endforeach()

  file(MAKE_DIRECTORY "${arg_TO}")
  set(copies "")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" real)
    if(real MATCHES "[\\/][Ss]ystem32[\\/]")
      continue()
    endif()
    # The toolkit puts its libOpenCL on the loader's path, and Debian's oneDNN links one. The system's serves.
    if(real MATCHES "/cuda(-[0-9.]+)?/(lib64|targets/[^/]+/lib)/")
      set(library "/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/${name}")
      if(NOT EXISTS "${library}")
        message(WARNING "${real} is NVIDIA's, and is left out. The app's machine will need a ${name} of its own.")
        continue()
      endif()
    endif()
    file(COPY_FILE "${library}" "${arg_TO}/${name}")
    file(CHMOD "${arg_TO}/${name}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    _stepdown_copy_licence("${library}" "${arg_TO}/${name}.copyright")
    list(APPEND copies "${arg_TO}/${name}")
  endforeach()
  if(arg_SYSTEM STREQUAL "Linux")
    foreach(copy IN LISTS copies)
      stepdown_point_at_libraries("${copy}" "$ORIGIN" "${arg_TO}")
    endforeach()
  endif()
endfunction()
