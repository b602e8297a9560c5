// Highway includes this file once for each instruction set.

#include "plugins/cpu/kernels/kernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "plugins/cpu/system/system.hpp"

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace stepdown::onednn::vector::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// clang-format off
#include "plugins/cpu/kernels/activations-inl.hpp"
#include "plugins/cpu/kernels/integers-inl.hpp"
#include "plugins/cpu/kernels/products-inl.hpp"
#include "plugins/cpu/kernels/windows-inl.hpp"
// clang-format on

constexpr Kernels kKernels{kLanes,
                           kMaxVectors* kLanes,
                           multiply,
                           depthwise,
                           pool,
                           unpool,
                           tile_in,
                           tile_out,
                           apply,
                           softmax,
                           layer_norm,
                           extreme,
                           {quantize, dequantize, rescale}};

}  // namespace
}  // namespace stepdown::onednn::vector::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
const stepdown::onednn::vector::Kernels* stepdown::onednn::vector::kernels_for(
    [[maybe_unused]] int bits) {
#if HWY_ARCH_X86
  if (!has_fma_and_bmi2()) return nullptr;
  if (bits == 256) return HWY_CHOOSE_AVX2(kKernels);
  if (bits == 512) return HWY_CHOOSE_AVX3(kKernels);
#endif
  return nullptr;
}
#endif
