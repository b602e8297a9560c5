find_package(GTest REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_path(STEPDOWN_NODE_TESTS test_abs PATHS /usr/share/libonnx-testdata/data/node REQUIRED
          DOC "ONNX's node tests (libonnx-testdata)")

# Tests build several times faster unoptimised, and spend their time in the product.
add_compile_options(-O0)
set(CMAKE_BUILD_WITH_INSTALL_RPATH OFF)  # They are never installed.
set(CMAKE_BUILD_RPATH ${CMAKE_BUILD_RPATH} "$ORIGIN/../lib/stepdown/bundled")  # For the GPU kit.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fakes")

function(stepdown_add_fake name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE stepdown_sdk)
  stepdown_export_only_the_api(${name})
endfunction()

stepdown_add_fake(toy plugins/fakes/toy.cpp)
stepdown_add_fake(plain plugins/fakes/plain.c)
stepdown_add_fake(partial installed/partial_plugin.cpp)
stepdown_add_fake(rogue plugins/fakes/rogue.cpp plugins/fakes/linux_mischief.cpp)
target_link_libraries(rogue PRIVATE gpusim_system)
stepdown_add_fake(flawed plugins/fakes/flawed.cpp)
stepdown_add_fake(flawed_npu plugins/fakes/flawed_npu.cpp)
target_link_libraries(flawed_npu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(flawed_npu PRIVATE -O1)  # The checks give it large tensors.
target_compile_options(flawed PRIVATE -O1)
stepdown_add_fake(sanitized plugins/fakes/flawed.cpp)
target_compile_options(sanitized PRIVATE -fsanitize=address -g1 -O1)
target_link_options(sanitized PRIVATE -fsanitize=address)
stepdown_add_fake(paced plugins/fakes/paced.cpp)
target_link_libraries(paced PRIVATE gpusim_system ${CMAKE_DL_LIBS})

# Built as users would by tests/installed, and here for the warnings and the linters.
add_library(examples OBJECT EXCLUDE_FROM_ALL ../sdk/template/plugin.cpp ../sdk/template/own_memory/plugin.cpp
            ../sdk/examples/classify.c ../sdk/examples/classify.cpp)
find_path(OPENBLAS_INCLUDE_DIR cblas.h)
if(OPENBLAS_INCLUDE_DIR)
  target_sources(examples PRIVATE ../sdk/examples/openblas/plugin.c)
endif()
target_link_libraries(examples PRIVATE stepdown_sdk)

add_subdirectory(gpusim)
add_subdirectory(fuzz)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC stepdown stepdown_core GTest::gmock
                                          stepdown_deps::json PRIVATE stepdown_deps::protozero)
add_dependencies(test_support gpusim_files)
# Each program keeps only the part that it uses, so that the GPU kit stays small.
target_compile_options(test_support PRIVATE -ffunction-sections)
target_link_options(test_support INTERFACE LINKER:--gc-sections)
# Most of the time of a compilation goes on the headers of GoogleMock and JSON.
set_target_properties(test_support PROPERTIES UNITY_BUILD ON)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Relative, so that the GPU kit finds its own copies.
file(RELATIVE_PATH source_folder "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
set_source_files_properties(support/system.cpp PROPERTIES COMPILE_DEFINITIONS
                            "STEPDOWN_SOURCE_FOLDER=\"${source_folder}\"")
set_source_files_properties(support/architectures.cpp PROPERTIES COMPILE_OPTIONS -O1)
set(kernels_cuda 0)
if(TARGET stepdown_cudnn)
  get_target_property(kernels_cuda stepdown_cuda CUDA_MAJOR)
  set(near "${STEPDOWN_CUDA_INCLUDE}/.." "${STEPDOWN_CUDNN_INCLUDE}/..")
  find_file(STEPDOWN_CUDA_STUB stubs/libcuda.so REQUIRED HINTS ${near} /usr
            PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE})
  find_library(STEPDOWN_CUDNN_LIBRARY libcudnn.so.9 REQUIRED HINTS ${near} PATH_SUFFIXES lib64 lib)
endif()
set_property(SOURCE support/machine.cpp PROPERTY COMPILE_DEFINITIONS
             STEPDOWN_KERNELS_CUDA=${kernels_cuda} "STEPDOWN_CUDA_STUB=\"${STEPDOWN_CUDA_STUB}\""
             "STEPDOWN_CUDNN_LIBRARY=\"${STEPDOWN_CUDNN_LIBRARY}\"")

function(stepdown_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  # The first: LeakSanitizer crashes on oneDNN 2.6's thread-local storage. The second and third:
  # tests look at the signal that ended a process, and preload a library. The last is for CUDA.
  string(JOIN ":" asan intercept_tls_get_addr=0 handle_segv=0:handle_sigbus=0
         verify_asan_link_order=0 allocator_may_return_null=1 protect_shadow_gap=0)
  set(leaks "suppressions='${PROJECT_SOURCE_DIR}/tests/leaks.supp':print_suppressions=0")
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
                       "ASAN_OPTIONS=${asan};LSAN_OPTIONS=${leaks}")
endfunction()

# Stands in for the named tests, which can't be built here. ctest lists them as skipped, and prints
# the reason in its summary of labels.
function(stepdown_skip_tests reason)
  foreach(name IN LISTS ARGN)
    add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${reason}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^Skipped: " LABELS "Skipped: ${reason}")
  endforeach()
endfunction()

# From the tests in the folders that follow.
function(stepdown_add_program name)
  list(TRANSFORM ARGN APPEND /*_test.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE test_support)
  set_target_properties(${name}_tests PROPERTIES UNITY_BUILD ON)
endfunction()

# One program and one test for the files of a folder.
function(stepdown_add_suite name folder)
  stepdown_add_program(${name} ${folder})
  stepdown_add_test(${name} ${name}_tests)
endfunction()

stepdown_add_suite(sdk sdk)
target_link_libraries(sdk_tests PRIVATE stepdown_deps::dlpack)
stepdown_add_suite(core core)
target_compile_definitions(core_tests PRIVATE STEPDOWN_NODE_TESTS="${STEPDOWN_NODE_TESTS}")
stepdown_add_suite(probing core/probing)
add_executable(awkward_host core/probing/awkward_host.cpp)
target_link_libraries(awkward_host PRIVATE stepdown Threads::Threads)
stepdown_add_suite(sessions core/sessions)
add_executable(openmp_host core/sessions/openmp_host.cpp)
target_link_libraries(openmp_host PRIVATE stepdown OpenMP::OpenMP_CXX)
add_executable(limited_host core/sessions/limited_host.cpp)
target_link_libraries(limited_host PRIVATE stepdown stepdown_deps::json ${CMAKE_DL_LIBS})
set_target_properties(limited_host PROPERTIES ENABLE_EXPORTS ON)  # It stands in for two of libc's functions.
add_executable(starved_host core/sessions/starved_host.cpp)
target_link_libraries(starved_host PRIVATE stepdown ${CMAKE_DL_LIBS})
# What it loads and starts, for the checks that build this program alone.
add_dependencies(sessions_tests stepdown-worker toy rogue flawed_npu openmp_host limited_host starved_host)
foreach(plugin stepdown_onednn stepdown_simd)
  if(TARGET ${plugin})
    add_dependencies(sessions_tests ${plugin})
  endif()
endforeach()
stepdown_add_suite(tools tools)
stepdown_add_suite(kit tools/plugin_check)
stepdown_add_suite(training training)
stepdown_add_suite(train_command training/command)
stepdown_add_suite(docs docs)
stepdown_add_suite(conformance conformance)
target_compile_definitions(conformance_tests PRIVATE STEPDOWN_NODE_TESTS="${STEPDOWN_NODE_TESTS}")
stepdown_add_program(cpu plugins/cpu)
target_link_libraries(cpu_tests PRIVATE stepdown_cpu)
stepdown_add_test(simd cpu_tests --gtest_filter=*/simd*)
stepdown_add_test(onednn_kernels cpu_tests --gtest_filter=*/onednn)
stepdown_add_suite(onednn plugins/onednn)
add_library(onednn_faults SHARED plugins/onednn/faults.cpp)
target_include_directories(onednn_faults PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(onednn_tests PRIVATE onednn_faults OpenMP::OpenMP_CXX)

# oneDNN chooses other layouts and kernels for each instruction set.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(instruction_sets AVX2 AVX2_VNNI SSE41)
endif()
foreach(isa IN LISTS instruction_sets)
  stepdown_add_test(onednn_${isa} onednn_tests)
  stepdown_add_test(onednn_kernels_${isa} cpu_tests --gtest_filter=*/onednn)
  set_property(TEST onednn_${isa} onednn_kernels_${isa} APPEND PROPERTY ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()

add_subdirectory(vulkan_machines)
add_subdirectory(released)
target_compile_options(plain PRIVATE -g)  # For abidiff.

add_executable(c_host sdk/c_host.c)
target_link_libraries(c_host PRIVATE stepdown m)
stepdown_add_test(c_host c_host "${PROJECT_SOURCE_DIR}/tools/demo/lenet.onnx"
                  "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
set_property(TEST c_host APPEND PROPERTY ENVIRONMENT
             "STEPDOWN_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache")

if(CMAKE_CROSSCOMPILING)
  include(emulated.cmake)
endif()

if(NOT STEPDOWN_CUDA)
  set(why_no_gpu_tests "STEPDOWN_CUDA is OFF")
elseif(NOT TARGET stepdown_cuda)
  set(why_no_gpu_tests "no working CUDA toolkit 12 or 13 was found")
elseif(NOT TARGET stepdown_cudnn)
  set(why_no_gpu_tests "cuDNN 9's headers were not found")
endif()

if(why_no_gpu_tests)
  stepdown_skip_tests("${why_no_gpu_tests}" machines machines_of_this_cuda gpu_kit)
else()
  stepdown_add_fake(host machines/host.cpp)
  stepdown_add_program(machines machines)
  stepdown_add_test(machines machines_tests --gtest_filter=-ThisCuda/*)
  stepdown_add_test(machines_of_this_cuda machines_tests --gtest_filter=ThisCuda/*)
  # Some hundreds of probes, each with its self-test on the simulator.
  set_tests_properties(machines PROPERTIES TIMEOUT 1800)
  add_executable(sharing_host machines/sharing_host.cpp)
  target_link_libraries(sharing_host PRIVATE test_support)
  add_executable(asan_host ../sdk/examples/classify.cpp)
  target_link_libraries(asan_host PRIVATE stepdown)
  target_compile_options(asan_host PRIVATE -fsanitize=address)
  target_link_options(asan_host PRIVATE -fsanitize=address)
  stepdown_add_program(gpu plugins/gpu plugins/cuda)
  target_sources(gpu_tests PRIVATE plugins/cuda/counters.cpp)
  target_link_libraries(gpu_tests PRIVATE gpusim_system stepdown_deps::dlpack)
  target_include_directories(gpu_tests SYSTEM PRIVATE "${STEPDOWN_CUDA_INCLUDE}")

  add_executable(soak plugins/cuda/soak.cpp)
  target_include_directories(soak SYSTEM PRIVATE "${STEPDOWN_CUDA_INCLUDE}")
  target_link_libraries(soak PRIVATE onednn_faults test_support gpusim_system)

  add_executable(simulate machines/simulate.cpp)
  target_link_libraries(simulate PRIVATE test_support)
  add_dependencies(simulate gpusim_driver gpusim_old_driver gpusim_cublas gpusim_cublas_lt gpusim_cudnn
                   gpusim_companion)
  add_subdirectory(../tools/gpu_kit gpu_kit_program)
  stepdown_add_suite(gpu_kit tools/gpu_kit)
endif()

# A process can load one driver, so each simulated machine gets its own.
function(stepdown_add_gpu_test name machine program filter)
  if(why_no_gpu_tests)
    stepdown_skip_tests("${why_no_gpu_tests}" ${name})
    return()
  endif()
  stepdown_add_test(${name} ${program}_tests --gtest_filter=${filter} --gtest_brief=1)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT STEPDOWN_TEST_MACHINE=${machine})
  set_property(DIRECTORY APPEND PROPERTY filters_of_${program} ${filter})
endfunction()

stepdown_add_gpu_test(gpu_conformance healthy conformance Strictly*)
stepdown_add_gpu_test(gpu_kernels healthy gpu Gpu/Kernels*:Divisor*)
stepdown_add_gpu_test(gpu_models healthy gpu Gpu/Architectures*)
stepdown_add_gpu_test(gpu_conduct healthy gpu Gpu/Conduct*:Fusion*:Simulator*)
stepdown_add_gpu_test(gpu_replays_cublas healthy gpu Gpu/Replays*/cublas)
stepdown_add_gpu_test(gpu_replays_cudnn healthy gpu Gpu/Replays*/cudnn)
stepdown_add_gpu_test(gpu_host_started_cuda healthy gpu HostStartedCuda*)
stepdown_add_gpu_test(gpu_failover healthy gpu Failover.*)
stepdown_add_gpu_test(gpu_failover_in_training healthy gpu FailoverInTraining.*)
stepdown_add_gpu_test(gpu_device_tensors healthy gpu Gpu/DeviceTensors*:SimulatedDeviceTensors*)
stepdown_add_gpu_test(gpu_device_tensors_of_two first_gpu_is_temperamental gpu TensorsOnTwoGpus*)
stepdown_add_gpu_test(gpu_conversation healthy gpu GpuConversation.*)
stepdown_add_gpu_test(gpu_training healthy training Backends*)
stepdown_add_gpu_test(gpu_training_real_cudnn real_heuristics training Backends*cudnn)
stepdown_add_gpu_test(gpu_second first_gpu_is_temperamental gpu TwoGpus*)
stepdown_add_gpu_test(gpu_sticky temperamental gpu Sticky*)
stepdown_add_gpu_test(gpu_no_engine cudnn_without_groups gpu NoEngine*)
stepdown_add_gpu_test(gpu_small small_gpu gpu SmallGpu*)
stepdown_add_gpu_test(gpu_shared healthy gpu SharedGpu*)
stepdown_add_gpu_test(gpu_first_engine first_engine_fails gpu FirstEngineFails*)
stepdown_add_gpu_test(gpu_refused_epilogues cublaslt_refuses_what_it_proposed gpu RefusedEpilogues*)
stepdown_add_gpu_test(gpu_hopper h100_in_a_sandbox gpu Hopper*)
stepdown_add_gpu_test(gpu_no_tensor_cores gtx_1660 gpu NoTensorCores*)
stepdown_add_gpu_test(gpu_hosts healthy gpu Gpu/Hosts*)
stepdown_add_gpu_test(gpu_real_cudnn real_heuristics gpu Deviceless*:Gpu/KernelsOnConvolutions*cudnn*)
if(kernels_cuda GREATER 12)
  stepdown_skip_tests("CUDA ${kernels_cuda} has dropped old cards (tools/dev old-cards uses 12)" gpu_old_card)
else()
  stepdown_add_gpu_test(gpu_old_card geforce_940m gpu Gpu/Kernels*:*Float32/MobileNetV2)
endif()

# Lists the tests that no filter takes, above or in the GPU kit. There must be none.
if(NOT why_no_gpu_tests)
  get_property(taken DIRECTORY PROPERTY filters_of_gpu)
  set(in_the_kit Gpu/Demo.* Gpu/Times.* Gpu/Generation.* Gpu/FullSize.* *PyTorch.*)
  string(JOIN ":" taken ${taken} ${in_the_kit})
  stepdown_add_test(gpu_none_left_out gpu_tests --gtest_list_tests --gtest_filter=-${taken})
  set_tests_properties(gpu_none_left_out PROPERTIES PASS_REGULAR_EXPRESSION "'.' selects no test")
endif()

include(plugins/vulkan/tests.cmake)
