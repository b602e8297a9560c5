// The entry points of the fatbin.

#include "plugins/cuda/kernels/attention.cuh"
#include "plugins/cuda/kernels/blocks.cuh"
#include "plugins/cuda/kernels/choosing.cuh"
#include "plugins/cuda/kernels/elementwise.cuh"
#include "plugins/cuda/kernels/elementwise_vectors.cuh"
#include "plugins/cuda/kernels/fixed_forms.cuh"
#include "plugins/cuda/kernels/fourier.cuh"
#include "plugins/cuda/kernels/kernel_list.hpp"
#include "plugins/cuda/kernels/movement.cuh"
#include "plugins/cuda/kernels/patches.cuh"
#include "plugins/cuda/kernels/plane_windows.cuh"
#include "plugins/cuda/kernels/recurrent.cuh"
#include "plugins/cuda/kernels/resampling.cuh"
#include "plugins/cuda/kernels/rotary.cuh"
#include "plugins/cuda/kernels/rows.cuh"
#include "plugins/cuda/kernels/sampling.cuh"
#include "plugins/cuda/kernels/short_rows.cuh"
#include "plugins/cuda/kernels/small_copies.cuh"
#include "plugins/cuda/kernels/sorting.cuh"
#include "plugins/cuda/kernels/suppression.cuh"
#include "plugins/cuda/kernels/windows.cuh"

namespace stepdown::cuda {

#define STEPDOWN_ENTRY(name, Parameters, body)                                               \
  extern "C" __global__ void __launch_bounds__(kThreads) name(const Parameters parameters) { \
    body(parameters);                                                                        \
  }
STEPDOWN_KERNELS(STEPDOWN_ENTRY)

}  // namespace stepdown::cuda
