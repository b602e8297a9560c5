// How both GPU plugins reach the host's own CUDA tensors.
#pragma once

#include <stepdown/plugin.h>

namespace stepdown::cuda {

extern const stepdown_exchange kCudaExchange;

}  // namespace stepdown::cuda
