// The table of auxiliary kernels. As with kernels.cpp, Highway includes this file once for each
// instruction set.

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"

#if defined(__aarch64__)
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/kernels/auxiliary/auxiliary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "plugins/cpu/kernels/auxiliary/atan-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/boxes-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/interpolation-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/picking-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/plain_products-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/separable_pooling-inl.hpp"
#include "plugins/cpu/kernels/auxiliary/strips-inl.hpp"

namespace stepdown::cpu::HWY_NAMESPACE {

constexpr AuxiliaryKernels kAuxiliaryKernels{.interpolate_channels_last = interpolate_channels_last,
                                             .interpolate_planes = interpolate_planes,
                                             .overlaps_any = overlaps_any,
                                             .atan = arc_tangents,
                                             .pick_from_lines = pick_from_lines,
                                             .fold_float32 = kFoldKernels<float>,
                                             .fold_float64 = kFoldKernels<double>,
                                             .fold_int32 = kFoldKernels<std::int32_t>,
                                             .pool_separably = pool_separably,
                                             .multiply_float64 = multiply_plainly<double>,
                                             .multiply_uint32 = multiply_plainly<std::uint32_t>,
                                             .multiply_uint64 = multiply_plainly<std::uint64_t>,
                                             .pack_strips = pack_strips,
                                             .add_exact_sums = add_exact_sums};

}  // namespace stepdown::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace stepdown::cpu {

const AuxiliaryKernels& auxiliary_kernels([[maybe_unused]] const VectorKernels* layers) {
#if HWY_ARCH_X86
  constexpr Size kAvx512Lanes = 16;
  if (layers != nullptr && layers->lanes == kAvx512Lanes)
    return *HWY_CHOOSE_AVX3(kAuxiliaryKernels);
  if (layers != nullptr) return *HWY_CHOOSE_AVX2(kAuxiliaryKernels);
#endif
  return HWY_STATIC_DISPATCH(kAuxiliaryKernels);
}

}  // namespace stepdown::cpu
#endif
