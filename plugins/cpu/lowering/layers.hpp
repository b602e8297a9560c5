// Lowerings to the kernels of vector/, which need Compiler::kernels().
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"

namespace stepdown::onednn::own {

// For a group whose head has_own_kernel.
View dense_layer(Compiler& compiler, const Group& group, const View& rows);
View convolution(Compiler& compiler, const Group& group);

View attention(Compiler& compiler, const Group& group, const Attention& parts);

// Over one or two axes of an input whose channels are last.
View pooling(Compiler& compiler, const plugin::Node& node, vector::PoolRow::Kind kind,
             const Shape& kernel, const Window& window);

// Along the last axis.
View softmax(Compiler& compiler, const plugin::Node& node);
View layer_norm(Compiler& compiler, const plugin::Node& node);

// Of a dense view without padding.
View activate(Compiler& compiler, const View& x, const vector::Function& function);

}  // namespace stepdown::onednn::own
