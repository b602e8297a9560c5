// Samples of one op at the sizes of real models. Libraries choose their kernels by size, and some
// faults show only in those for large tensors.
#pragma once

#include "core/self_test/samples.hpp"

namespace stepdown::core {

// Over two axes, with one group and neither strides nor dilations.
Attributes convolution_padded_by(std::int64_t pad);

// Its numbers are made only on request, since a device may decline it.
struct LargeSample {
  Op op = 0;
  std::vector<TensorType> operands{};
  Attributes attributes{};
  Type result_type = 0;  // For a cast.
  // Along this axis the first operand repeats one slice, and so the result does. `reference` then
  // computes only that slice.
  std::optional<std::size_t> repeated_axis{};

  [[nodiscard]] std::string name() const;  // "Conv of float16 2x64x14x14"
  [[nodiscard]] Graph graph() const;
  [[nodiscard]] Sample compute() const;
};

// `for_gpu` adds one that would take a CPU too long.
std::vector<LargeSample> large_samples(Type type, bool for_gpu);

}  // namespace stepdown::core
