// The table of the kernels that have no weights, for one instruction set.
#if defined(STEPDOWN_CPU_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_FUNCTIONS_INL
#undef STEPDOWN_CPU_FUNCTIONS_INL
#else
#define STEPDOWN_CPU_FUNCTIONS_INL
#endif

#include "plugins/cpu/kernels/integers-inl.hpp"
#include "plugins/cpu/kernels/pooling-inl.hpp"
#include "plugins/cpu/kernels/rows-inl.hpp"

namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr FunctionKernels kFunctionKernels{.pool = pool,
                                                  .unpool = unpool,
                                                  .activate = activate,
                                                  .softmax = softmax,
                                                  .layer_norm = layer_norm,
                                                  .rms_norm = rms_norm,
                                                  .extremes = extremes,
                                                  .quantize = quantize,
                                                  .dequantize = dequantize,
                                                  .rescale = rescale};

}  // namespace stepdown::cpu::HWY_NAMESPACE

#endif
