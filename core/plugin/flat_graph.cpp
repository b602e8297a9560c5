#include "core/plugin/flat_graph.hpp"

namespace stepdown::core {
namespace {

stepdown_attribute flat_attribute(const Attribute& from) {
  return {sizeof(stepdown_attribute), from.id, from.integers.size(), from.integers.data(),
          from.real};
}

}  // namespace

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
      attributes_.push_back(flat_attribute(each));
      attribute_lists_.push_back(&attributes_.back());
    }
  }
}

FlatSubgraph::FlatSubgraph(const plugin::Subgraph& subgraph) {
  for (const plugin::Node& node : subgraph.nodes) {
    std::vector<const stepdown_attribute*>& list = attribute_lists_.emplace_back();
    for (const Attribute& each : node.attributes.all())
      list.push_back(&attributes_.emplace_back(flat_attribute(each)));
    nodes_.push_back({sizeof(stepdown_node), node.op, node.inputs.size(), add(node.inputs),
                      add(node.output), list.size(), list.data()});
    node_list_.push_back(&nodes_.back());
  }
  flat_ = {sizeof(stepdown_subgraph), node_list_.size(),    node_list_.data(),
           subgraph.inputs.size(),    add(subgraph.inputs), subgraph.outputs.size(),
           add(subgraph.outputs)};
}

const stepdown_value* FlatSubgraph::add(const plugin::Value& value) {
  const stepdown_value flat{sizeof(stepdown_value),
                            value.id,
                            value.type,
                            value.shape.size(),
                            value.shape.data(),
                            value.constant,
                            value.data.empty() ? nullptr : value.data.data()};
  return &values_.try_emplace(value.id, flat).first->second;
}

const stepdown_value* const* FlatSubgraph::add(const std::vector<plugin::Value>& values) {
  std::vector<const stepdown_value*>& list = value_lists_.emplace_back();
  for (const plugin::Value& value : values) list.push_back(add(value));
  return list.data();
}

}  // namespace stepdown::core
