// The table of the kernels that have no weights, for one instruction set.
#if defined(STEPDOWN_CPU_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_FUNCTIONS_INL
#undef STEPDOWN_CPU_FUNCTIONS_INL
#else
#define STEPDOWN_CPU_FUNCTIONS_INL
#endif

#include "plugins/cpu/kernels/casts-inl.hpp"
#include "plugins/cpu/kernels/columns-inl.hpp"
#include "plugins/cpu/kernels/copies-inl.hpp"
#include "plugins/cpu/kernels/integers-inl.hpp"
#include "plugins/cpu/kernels/line_winograd-inl.hpp"
#include "plugins/cpu/kernels/pooling-inl.hpp"
#include "plugins/cpu/kernels/rows-inl.hpp"

namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr FunctionKernels kFunctionKernels{
    .pool = pool,
    .unpool = unpool,
    .activate = activate,
    .softmax = softmax,
    .layer_norm = layer_norm,
    .rms_norm = rms_norm,
    .softmax_of_columns = softmax_of_columns,
    .layer_norm_of_columns = layer_norm_of_columns,
    .matrices = {kMatrixKernels<std::uint8_t>, kMatrixKernels<std::uint16_t>,
                 kMatrixKernels<std::uint32_t>, kMatrixKernels<std::uint64_t>},
    .widen_halves = widen_halves,
    .round_to_halves = round_to_halves,
    .truncate_to_bytes = truncate_to_bytes,
    .line_to_points = line_to_points,
    .points_to_line = points_to_line,
    .extremes = extremes,
    .quantize = quantize,
    .dequantize = dequantize,
    .rescale = rescale};

}  // namespace stepdown::cpu::HWY_NAMESPACE

#endif
