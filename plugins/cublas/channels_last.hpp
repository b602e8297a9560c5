// The usual convolution of pictures, as a product whose rows are pixels.
#pragma once

#include "plugins/cuda/compiler/builder.hpp"

namespace stepdown::cuda {

// With its bias and its whole tail. Gives nothing, and adds no step, unless the convolution is over
// two axes, has one group, and is of a type and a size that the kernels on vectors take.
// NVIDIA doesn't say what cuBLASLt's ReLU makes of a NaN, so that is used only with `fuses_relu`.
std::optional<View> lower_channels_last(Builder& builder, const Node& node, Tail tail,
                                        bool fuses_relu);

}  // namespace stepdown::cuda
