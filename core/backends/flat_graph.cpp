#include "core/backends/flat_graph.hpp"

namespace stepdown::core {

FlatGraph::FlatGraph(const Graph& graph) : graph_(graph) {
  // Nothing may move once it is pointed to.
  std::size_t input_count = 0;
  std::size_t attribute_count = 0;
  for (const Node& node : graph.nodes) {
    input_count += node.inputs.size();
    attribute_count += node.attributes.all().size();
  }
  values_.reserve(graph.nodes.size());
  nodes_.reserve(graph.nodes.size());
  input_lists_.reserve(input_count);
  attributes_.reserve(attribute_count);
  attribute_lists_.reserve(attribute_count);

  for (const Node& node : graph.nodes) {
    const Tensor* tiny = node.constant ? node.constant->tiny() : nullptr;
    values_.push_back({.struct_size = sizeof(stepdown_value),
                       .id = values_.size(),
                       .type = node.type.type,
                       .rank = node.type.rank(),
                       .shape = node.type.shape.data(),
                       .constant = node.constant ? node.constant->id() : 0,
                       .data = tiny != nullptr ? tiny->data() : nullptr});
    nodes_.push_back({.struct_size = sizeof(stepdown_node),
                      .op = node.op,
                      .input_count = node.inputs.size(),
                      .inputs = input_lists_.data() + input_lists_.size(),
                      .output = &values_.back(),
                      .attribute_count = node.attributes.all().size(),
                      .attributes = attribute_lists_.data() + attribute_lists_.size()});
    for (const NodeId input : node.inputs) input_lists_.push_back(&values_[input]);
    for (const Attribute& each : node.attributes.all()) {
      attributes_.push_back({sizeof(stepdown_attribute), each.id, each.integers.size(),
                             each.integers.data(), each.real});
      attribute_lists_.push_back(&attributes_.back());
    }
  }
}

}  // namespace stepdown::core
