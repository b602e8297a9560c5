#                          C headers: any standard    C++ headers: raise the target to C++20
# For hosts, the library   stepdown::c                stepdown::stepdown
# For plugins, no library  stepdown::c_sdk            stepdown::sdk
include("${CMAKE_CURRENT_LIST_DIR}/stepdownTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/stepdownBundle.cmake")
