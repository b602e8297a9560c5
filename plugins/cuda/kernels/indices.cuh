// Indices that come from data.
#pragma once

#include "plugins/cuda/kernels/detection_parameters.hpp"
#include "plugins/cuda/kernels/numbers.cuh"

namespace stepdown::cuda {
namespace {

// Threads that race here differ only in the index, and any of theirs is a true answer.
__device__ __forceinline__ void report_bad_index(const IndexCheck& check, Index index,
                                                 bool may_count_from_end) {
  if (check.fault->size == 0) *check.fault = {check.node, index, check.size, may_count_from_end};
}

// The place that an index names. One that is out of range is reported, and gives -1.
__device__ __forceinline__ int checked_place(const IndexCheck& check, Index index) {
  if (index >= -check.size && index < check.size)
    return static_cast<int>(index < 0 ? index + check.size : index);
  report_bad_index(check, index, true);
  return -1;
}

}  // namespace
}  // namespace stepdown::cuda
