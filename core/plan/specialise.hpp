// From a model and the shapes of its inputs to a graph.
#pragma once

#include "core/graph/graph.hpp"
#include "core/onnx/model.hpp"

namespace stepdown::core {

// One of the model's inputs, as a caller gave it.
struct Feed {
  TensorType type{};
  const std::byte* data = nullptr;  // Null if only the shape is known.
};

// An input whose values decided a shape, and those values.
struct Decider {
  std::size_t input;
  Tensor values;
};

struct Specialised {
  Graph graph;  // Its origins are positions in model.nodes.
  std::vector<Decider> deciders;
};

// `feeds` are in the model's order. Errors name the node, and the inputs that led there.
Specialised specialise(const onnx::Model& model, std::span<const Feed> feeds);

// Puts the node's name in front of a reason's message, and after it the inputs that it reads from.
Reason at_node(Reason reason, const onnx::Model& model, Origin node, std::span<const Feed> feeds);

}  // namespace stepdown::core
