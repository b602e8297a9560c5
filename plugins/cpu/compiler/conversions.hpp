// Converting a view into another of the same shape and order, as STEPDOWN_OP_CAST defines it.
#pragma once

#include "plugins/cpu/compiler/program.hpp"
#include "plugins/cpu/kernels/functions.hpp"

namespace stepdown::cpu {

// `to` is dense. The kernel's places are `to` and `from`, in that order.
Kernel conversion_kernel(const FunctionKernels& functions, const View& from, const View& to);

}  // namespace stepdown::cpu
