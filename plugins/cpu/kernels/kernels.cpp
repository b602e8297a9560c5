// The tables of kernels. Highway includes this file once for each instruction set, and with it the
// -inl.hpp headers, whose guards let them in once each time.

#include "plugins/cpu/kernels/kernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#if defined(__aarch64__)
// Only NEON, which every such CPU has. The kernels need vectors whose size is known.
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// This turns Highway's dispatch off. With it, GCC would compile the kernels for "+crypto", and
// refuse to inline their vectors into the standard library's templates.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "plugins/cpu/kernels/attention-inl.hpp"
#include "plugins/cpu/kernels/bfloat16-inl.hpp"
#include "plugins/cpu/kernels/block_products-inl.hpp"
#include "plugins/cpu/kernels/depthwise-inl.hpp"
#include "plugins/cpu/kernels/functions-inl.hpp"
#include "plugins/cpu/kernels/integer_products-inl.hpp"
#include "plugins/cpu/kernels/products-inl.hpp"
#include "plugins/cpu/kernels/single_row-inl.hpp"
#include "plugins/cpu/kernels/winograd-inl.hpp"

namespace stepdown::cpu::HWY_NAMESPACE {

#if STEPDOWN_CPU_HAS_VECTORS
template <class Dot>
constexpr VectorKernels kKernelsWith{.lanes = kLanes,
                                     .max_panel_width = kMaxVectors* kLanes,
                                     .multiply = multiply<InFloat32>,
                                     .multiply_row = multiply_row<InFloat32>,
                                     .integers = kIntegerKernels<Dot>,
                                     .blocks = kBlockKernels<Dot>,
                                     .attention = kAttentionKernels,
                                     .depthwise = depthwise,
                                     .winograd_input = winograd_input,
                                     .winograd_output = winograd_output};
constexpr Bfloat16Kernels kEmulatedBfloat16 = kBfloat16Kernels<EmulatedPairs>;
#endif

#if STEPDOWN_CPU_HAS_AVX
constexpr VectorKernels kVectorKernels = kKernelsWith<InShorts>;
#elif HWY_ARCH_ARM_A64
constexpr VectorKernels kVectorKernels = kKernelsWith<WithLongMultiplies>;
constexpr VectorKernels kSdotKernels = kKernelsWith<WithSdot>;
constexpr Bfloat16Kernels kNativeBfloat16 = kBfloat16Kernels<NativePairs>;
#endif

#if HWY_TARGET == HWY_AVX3
constexpr VectorKernels kVnniKernels = kKernelsWith<WithVnni>;
#if !HWY_COMPILER_MSVC
constexpr Bfloat16Kernels kNativeBfloat16 = kBfloat16Kernels<NativePairs>;
#endif
#endif

}  // namespace stepdown::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace stepdown::cpu {

const VectorKernels* vector_kernels([[maybe_unused]] InstructionSet limit) {
#if HWY_ARCH_X86
  const InstructionSet set = std::min(limit, widest_instruction_set());
  if (set == InstructionSet::kAvx512 && has_byte_dot_products())
    return HWY_CHOOSE_AVX3(kVnniKernels);
  if (set == InstructionSet::kAvx512) return HWY_CHOOSE_AVX3(kVectorKernels);
  if (set == InstructionSet::kAvx2) return HWY_CHOOSE_AVX2(kVectorKernels);
#elif HWY_ARCH_ARM_A64
  if (has_byte_dot_products()) return &HWY_STATIC_DISPATCH(kSdotKernels);
  return &HWY_STATIC_DISPATCH(kVectorKernels);
#endif
  return nullptr;
}

const Bfloat16Kernels* bfloat16_kernels([[maybe_unused]] InstructionSet limit) {
#if HWY_ARCH_X86 && !HWY_COMPILER_MSVC
  const InstructionSet set = std::min(limit, widest_instruction_set());
  if (set == InstructionSet::kAvx512 && has_bfloat16_dot_products())
    return HWY_CHOOSE_AVX3(kNativeBfloat16);
#elif HWY_ARCH_ARM_A64
  if (has_bfloat16_dot_products()) return &HWY_STATIC_DISPATCH(kNativeBfloat16);
#endif
  return nullptr;
}

const Bfloat16Kernels* emulated_bfloat16_kernels([[maybe_unused]] InstructionSet limit) {
#if HWY_ARCH_X86
  const InstructionSet set = std::min(limit, widest_instruction_set());
  if (set == InstructionSet::kAvx512) return HWY_CHOOSE_AVX3(kEmulatedBfloat16);
  if (set == InstructionSet::kAvx2) return HWY_CHOOSE_AVX2(kEmulatedBfloat16);
#elif HWY_ARCH_ARM_A64
  return &HWY_STATIC_DISPATCH(kEmulatedBfloat16);
#endif
  return nullptr;
}

const FunctionKernels& function_kernels([[maybe_unused]] InstructionSet limit) {
#if HWY_ARCH_X86
  const InstructionSet set = std::min(limit, widest_instruction_set());
  if (set == InstructionSet::kAvx512) return *HWY_CHOOSE_AVX3(kFunctionKernels);
  if (set == InstructionSet::kAvx2) return *HWY_CHOOSE_AVX2(kFunctionKernels);
#endif
  return HWY_STATIC_DISPATCH(kFunctionKernels);
}

}  // namespace stepdown::cpu
#endif
