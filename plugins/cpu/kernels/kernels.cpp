// The tables of kernels. Highway includes this file once for each instruction set, and with it the
// -inl.hpp headers, whose guards let them in once each time.

#include "plugins/cpu/kernels/kernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "plugins/cpu/kernels/attention-inl.hpp"
#include "plugins/cpu/kernels/block_products-inl.hpp"
#include "plugins/cpu/kernels/depthwise-inl.hpp"
#include "plugins/cpu/kernels/functions-inl.hpp"
#include "plugins/cpu/kernels/integer_products-inl.hpp"
#include "plugins/cpu/kernels/products-inl.hpp"
#include "plugins/cpu/kernels/single_row-inl.hpp"
#include "plugins/cpu/kernels/winograd-inl.hpp"

namespace stepdown::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <class Dot>
constexpr VectorKernels kKernelsWith{.lanes = kLanes,
                                     .max_panel_width = kMaxVectors* kLanes,
                                     .multiply = multiply,
                                     .multiply_row = multiply_row,
                                     .integers = kIntegerKernels<Dot>,
                                     .blocks = kBlockKernels<Dot>,
                                     .attention = kAttentionKernels,
                                     .depthwise = depthwise,
                                     .winograd_input = winograd_input,
                                     .winograd_output = winograd_output};
constexpr VectorKernels kVectorKernels = kKernelsWith<InShorts>;
#endif
#if HWY_TARGET == HWY_AVX3
constexpr VectorKernels kVnniKernels = kKernelsWith<WithVnni>;
#endif

}  // namespace stepdown::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace stepdown::cpu {

const VectorKernels* vector_kernels([[maybe_unused]] InstructionSet limit) {
#if HWY_ARCH_X86
  const InstructionSet set = std::min(limit, widest_instruction_set());
  if (set == InstructionSet::kAvx512 && has_avx512_vnni()) return HWY_CHOOSE_AVX3(kVnniKernels);
  if (set == InstructionSet::kAvx512) return HWY_CHOOSE_AVX3(kVectorKernels);
  if (set == InstructionSet::kAvx2) return HWY_CHOOSE_AVX2(kVectorKernels);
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
