// Convolutions as matrix products, in pieces that fit a bounded workspace.
#pragma once

#include "plugins/cuda/compiler/builder.hpp"

namespace stepdown::cuda {

View lower_convolution(Builder& builder, const Node& node, Tail tail);

}  // namespace stepdown::cuda
