// How each op becomes steps. Each returns where its result lies.
#pragma once

#include "plugins/cuda/compiler/builder.hpp"

namespace stepdown::cuda {

// elementwise.cpp
bool is_elementwise(plugin::Op op);
View lower_elementwise(Builder& builder, const Node& node, Tail& tail);
// Applies the links to a result that nothing else reads, in place.
View apply_tail(Builder& builder, const View& result, Tail tail,
                const Value* channel_bias = nullptr);
// The views have one shape; `from` may be broadcast.
void copy(Builder& builder, const View& from, const View& to);

void fill(Builder& builder, double value, const View& to);

// movement.cpp
View lower_movement(Builder& builder, const Node& node);

// rows.cpp
View lower_rows(Builder& builder, const Node& node);

// matmul.cpp
View lower_matmul(Builder& builder, const Node& node);

// recurrent.cpp
View lower_recurrent(Builder& builder, const Node& node);

// windows.cpp
View lower_pool(Builder& builder, const Node& node);
// The geometry of a node with a window of this size, from x to y.
Window window_of(const Node& node, const Shape& kernel, const View& x, const View& y);
// For the views x and y, then the weights and the bias if the window has types for them.
void bind_window(Window& window, std::span<const Address> addresses);

}  // namespace stepdown::cuda
