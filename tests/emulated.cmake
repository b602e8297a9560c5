# What `tools/dev arm64` builds, and runs under qemu with the label arm64.

add_custom_target(arm64_tests)
add_dependencies(arm64_tests rtinfo stepdown_command stepdown-worker stepdown_simd stepdown_onednn)

# The first has dot products of bytes and of bfloat16. The second has only NEON, and would stop at
# any other instruction.
set(new_cpu max,sve=off,pauth=off)
set(old_cpu cortex-a57)

# The rest of the arguments are patterns for --gtest_filter. Those from a "-" on are left out.
function(stepdown_add_emulated_test name cpu program)
  string(JOIN ":" filter ${ARGN})
  string(REPLACE ":-" "-" filter "${filter}")
  add_dependencies(arm64_tests ${program}_tests)
  stepdown_add_test(arm64_${name} ${program}_tests --gtest_filter=${filter} --gtest_brief=1)
  set_property(TEST arm64_${name} APPEND PROPERTY ENVIRONMENT QEMU_CPU=${cpu})
  set_tests_properties(arm64_${name} PROPERTIES LABELS arm64)
endfunction()

stepdown_add_emulated_test(simd ${new_cpu} cpu */simd)
stepdown_add_emulated_test(simd_on_an_old_cpu ${old_cpu} cpu Cpu/*/simd *FastProducts.Nothing*/simd)
stepdown_add_emulated_test(onednn ${new_cpu} cpu */onednn -*WholeNetworks*)
stepdown_add_emulated_test(conformance ${new_cpu} conformance *)
# Those left out count threads, of which qemu adds one, or sweep limits, which takes it too long.
stepdown_add_emulated_test(sessions ${new_cpu} sessions * -PoolThreads.DoNotMultiply*
                           *Forks.ChildrenKeep* Of/NearALimit.* In/FailedAllocation.*)
