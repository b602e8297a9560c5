# A toolchain file: builds for 64-bit Arm Linux with Debian's cross compiler. Name the folder that
# holds Arm builds of the libraries in CMAKE_PREFIX_PATH.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(STEPDOWN_CUDA OFF CACHE BOOL "The build machine's toolkit is not for Arm")
