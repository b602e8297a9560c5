// Copying a view into another of the same shape and type, whatever their layouts.
#pragma once

#include "plugins/cpu/compiler/program.hpp"
#include "plugins/cpu/kernels/functions.hpp"

namespace stepdown::cpu {

// Its places are `to` and `from`, in that order.
Kernel copy_kernel(const FunctionKernels& functions, const View& from, const View& to);

}  // namespace stepdown::cpu
