// The ways to convolve, beside the plain product of convolution.cpp. Each needs
// Compiler::kernels().
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"

namespace stepdown::cpu {

// line_winograd.cpp
bool suits_line_winograd(const plugin::Node& convolution);
View lower_line_winograd(Compiler& compiler, const Group& group);

// quantised_convolution.cpp
std::optional<Reason> refuse_quantised_convolution(const plugin::Node& node);
View lower_quantised_convolution(Compiler& compiler, const Group& group);

// taps.cpp, which also takes any transposed convolution
bool sees_mostly_padding(const plugin::Node& convolution);
View lower_by_taps(Compiler& compiler, const Group& group);

}  // namespace stepdown::cpu
