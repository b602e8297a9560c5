# Compiles the shaders to SPIR-V, and embeds that in the library stepdown_spirv. There is no such
# target if glslc can't compile them.

# GLSL can't read C's enums, so it gets the numbers of the ops and the types as macros.
set(codes "")
foreach(header ops.h types.h)
  set(file "${PROJECT_SOURCE_DIR}/sdk/include/stepdown/${header}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  string(REGEX MATCHALL "STEPDOWN_[A-Z0-9_]+ = [0-9]+" found "${text}")
  list(TRANSFORM found REPLACE "(.+) = (.+)" "#define \\1 \\2\n")
  string(APPEND codes ${found})
endforeach()
file(CONFIGURE OUTPUT codes.glsl CONTENT "${codes}")

set(glslc "${STEPDOWN_GLSLC}" --target-env=vulkan1.1 -Werror "-I${CMAKE_CURRENT_BINARY_DIR}")

function(_stepdown_glslc_compiles result source)
  execute_process(COMMAND ${glslc} ${ARGN} "${CMAKE_CURRENT_SOURCE_DIR}/${source}"
                          -o "${CMAKE_CURRENT_BINARY_DIR}/trial.spv"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  string(COMPARE EQUAL "${failed}" 0 compiles)
  set(${result} ${compiles} PARENT_SCOPE)
endfunction()

_stepdown_glslc_compiles(is_new_enough narrow_product.comp -DINTEGER_DOT)
if(NOT is_new_enough)
  return()
endif()
_stepdown_glslc_compiles(compiles_matrices product.comp -DCOOPERATIVE_MATRICES)
file(STRINGS "${STEPDOWN_VULKAN_INCLUDE}/vulkan/vulkan_core.h" declares_matrices
     REGEX "#define VK_KHR_cooperative_matrix ")

file(GLOB included CONFIGURE_DEPENDS *.glsl parameters.hpp)
set(arrays "")
set(entries "")
set(compiled "")

# Embeds <source>.comp as <name>, compiled with the macros that follow.
macro(_stepdown_embed name source)
  set(macros ${ARGN})
  list(TRANSFORM macros PREPEND -D)
  add_custom_command(OUTPUT ${name}.inc
    COMMAND ${glslc} -O -mfmt=c ${macros} "${CMAKE_CURRENT_SOURCE_DIR}/${source}.comp" -o ${name}.inc
    DEPENDS ${source}.comp ${included} "${CMAKE_CURRENT_BINARY_DIR}/codes.glsl"
    COMMENT "Compiling the shader ${name}" VERBATIM)
  string(APPEND arrays "constexpr std::uint32_t k_${name}[] =\n#include \"${name}.inc\"\n;\n")
  string(APPEND entries "{\"${name}\", k_${name}},\n")
  list(APPEND compiled ${name}.inc)
endmacro()

file(GLOB sources CONFIGURE_DEPENDS *.comp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  _stepdown_embed(${stem} ${stem})
endforeach()
_stepdown_embed(double_function_exp double_function EXP)
_stepdown_embed(double_function_log double_function LOG)
_stepdown_embed(double_function_pow double_function POW)
# What the tiers add. A module that merely mentions a capability needs a device that has it.
foreach(stem attention narrow_product normalise)
  _stepdown_embed(${stem}_subgroups ${stem} SUBGROUPS)
endforeach()
_stepdown_embed(narrow_product_dot narrow_product INTEGER_DOT)
_stepdown_embed(narrow_product_dot_subgroups narrow_product INTEGER_DOT SUBGROUPS)
if(compiles_matrices AND declares_matrices)
  _stepdown_embed(product_matrices product COOPERATIVE_MATRICES)
endif()

configure_file(spirv.cpp.in spirv.cpp @ONLY)
add_library(stepdown_spirv STATIC "${CMAKE_CURRENT_BINARY_DIR}/spirv.cpp" ${compiled})
target_include_directories(stepdown_spirv PUBLIC "${PROJECT_SOURCE_DIR}")
if(compiles_matrices AND declares_matrices)
  target_compile_definitions(stepdown_spirv PUBLIC STEPDOWN_COOPERATIVE_MATRICES)
endif()
