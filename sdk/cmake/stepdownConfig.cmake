# stepdown::stepdown is the library, for hosts. stepdown::sdk is the headers alone, for plugins.
include("${CMAKE_CURRENT_LIST_DIR}/stepdownTargets.cmake")

# A project in plain C can't be asked for a C++ standard.
if(CMAKE_CXX_COMPILER_LOADED)
  set_property(TARGET stepdown::sdk PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()
