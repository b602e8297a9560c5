// Convolutions as matrix products, in pieces that fit a bounded workspace.
#pragma once

#include "plugins/cuda/compiler/builder.hpp"

namespace stepdown::cuda {

// Whether each output reads only the input at its own position.
bool is_pointwise(const Node& node);
// The most bytes that a convolution's copied windows may take at once.
Index columns_limit(const Builder& builder);

// Any convolution, with its channels first.
View lower_convolution(Builder& builder, const Node& node, Tail tail);

}  // namespace stepdown::cuda
