// What kind of layer a node is, and about what it costs.
#pragma once

#include <optional>

#include <stepdown/plugin/graph.hpp>

#include "common/subgraphs.hpp"
#include "plugins/cpu/kernels/kernels.hpp"

namespace stepdown::cpu {

using plugin::is_dense_layer;

// A convolution with one group for each channel, in and out.
bool is_depthwise(const plugin::Node& node);
// A convolution that is a dense layer on each pixel.
bool is_pointwise(const plugin::Node& node);
bool is_quantised_layer(const plugin::Node& node);
// A matrix product or a convolution, of any kind.
bool multiplies(const plugin::Node& node);

// Its multiply-adds, or for other ops its results.
double work_of(const plugin::Node& node);

// Nothing unless the vector kernels have the node's function.
std::optional<Activation> vector_activation(const plugin::Node& node);

}  // namespace stepdown::cpu
