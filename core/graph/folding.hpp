// Constant folding: what is computed while a graph is built, and what is left to a backend.
#pragma once

#include "core/graph/graph.hpp"

namespace stepdown::core {

// Computes one op on the host, into memory of `type`.
using Evaluator = void (*)(Op op, const Attributes& attributes, std::span<const Tensor> inputs,
                           const TensorType& type, std::byte* output);

// A constant that depends on an input's size is computed again for each new shape, by the slow
// reference kernels and without a pause, and then stays with that shape's plan. So a large one,
// such as a causal mask, is better computed by a backend in each run. It can't be told from a
// weight by its operands, which are often fixed, but by how it begins: as a broadcast, or as a
// slice of a table.
enum class Folding {
  kAll,                         // Where no size varies.
  kButLargeBroadcasts,          // Where one does.
  kButLargeBroadcastsOrSlices,  // And all the values at hand are constants, so none is a layer's.
};

// For a node whose inputs are these constants.
bool should_fold(const Node& node, const std::vector<ConstantPtr>& inputs, Folding folding);

// The constant that it computes. A large one is only a recipe, so a new plan pays nothing for
// weights that a backend has already packed.
ConstantPtr fold(Node node, const std::vector<ConstantPtr>& inputs, Evaluator evaluator);

}  // namespace stepdown::core
