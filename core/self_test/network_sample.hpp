// A sample of several layers, for what shows only where a plugin fuses ops or repeats a run.
#pragma once

#include "core/self_test/samples.hpp"

namespace stepdown::core {

// A convolution, and dense layers with the bias, the ReLU and the residual that follow them in real
// models. The type is a float's.
Graph small_network(Type type);

// With random inputs. Each `draw` gives others.
Sample sample_of(const Graph& network, unsigned draw);

}  // namespace stepdown::core
