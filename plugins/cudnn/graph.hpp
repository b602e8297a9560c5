// A convolution as a cuDNN graph.
#pragma once

#include "common/strides.hpp"
#include "plugins/cudnn/library.hpp"

namespace stepdown::cuda {

// relu(convolution + residual + bias), over 2 or 3 spatial axes. That is the one pattern that cuDNN
// has fast precompiled engines for: the residual and the Relu need the bias.
struct Problem {
  Type type = 0;
  // Whichever it is, x and w are the node's inputs and y is its result.
  enum Kind { kForward, kDataGradient, kWeightGradient } kind = kForward;
  bool tensor_cores = false;  // Whether its engine may use them.
  Shape x{}, w{}, y{};
  Shape strides{}, dilations{}, pads_before{}, pads_after{};
  bool bias = false, residual = false, relu = false;

  // How x, w, y and the residual lie in memory.
  [[nodiscard]] strides::Order axis_order(std::size_t rank) const;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a pointer in the comparison with 0.
  auto operator<=>(const Problem&) const = default;
};

Descriptor operation_graph(const Cudnn& cudnn, const Problem& problem, cudnnHandle_t handle);

// The ids of the graph's tensors in memory: x, w, y, then the bias and the residual if it has them.
Shape tensor_ids(const Problem& problem);

}  // namespace stepdown::cuda
