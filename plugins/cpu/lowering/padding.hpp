// Copies of a tensor with a border around it.
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"

namespace stepdown::cpu {

// A tensor of this layout, which has `x` from `before` on, and `filling` elsewhere. What doesn't
// fit is cut off, at the start too if `before` is negative. It is `x` itself if nothing changes.
View padded(Compiler& compiler, const View& x, const Shape& before, const Layout& layout,
            const View& filling);
// For float32.
View padded_with_zeros(Compiler& compiler, const View& x, const Shape& before,
                       const Layout& layout);

// A convolution copies its input with its padding, so that must be of a modest size.
std::optional<Reason> refuse_large_padding(const plugin::Node& convolution);

}  // namespace stepdown::cpu
