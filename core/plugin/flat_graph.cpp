#include "core/plugin/flat_graph.hpp"

#include <algorithm>
#include <numeric>

namespace stepdown::core {
namespace {

stepdown_attribute flat_attribute(const Attribute& from) {
  return {sizeof(stepdown_attribute), from.id, from.integers.size(), from.integers.data(),
          from.real};
}

}  // namespace

FlatGraph::FlatGraph(const Graph& graph) : graph_(graph), ids_(graph.nodes.size()) {
  std::iota(ids_.begin(), ids_.end(), NodeId{0});
  flatten(ids_, {});
}

FlatGraph::FlatGraph(const Graph& graph, const Subgraph& subgraph, const SymbolValues& values)
    : graph_(graph), ids_(subgraph.nodes) {
  for (const NodeId id : subgraph.nodes)
    ids_.insert(ids_.end(), graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
  std::ranges::sort(ids_);
  ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
  flatten(subgraph.nodes, values);
}

std::size_t FlatGraph::position_of(NodeId id) const {
  const bool has_all = ids_.size() == graph_.nodes.size();
  return has_all ? id : std::ranges::lower_bound(ids_, id) - ids_.begin();
}

// Each of `ids_` gets its value, and those that are `computed` their operands and attributes too.
void FlatGraph::flatten(std::span<const NodeId> computed, const SymbolValues& values) {
  // Nothing may move once it is pointed to.
  std::size_t input_count = 0;
  std::size_t attribute_count = 0;
  for (const NodeId id : computed) {
    input_count += graph_.nodes[id].inputs.size();
    attribute_count += values.attributes(graph_.nodes[id]).all().size();
  }
  values_.reserve(ids_.size());
  nodes_.reserve(ids_.size());
  input_lists_.reserve(input_count);
  attributes_.reserve(attribute_count);
  attribute_lists_.reserve(attribute_count);

  for (const NodeId id : ids_) {
    const Node& node = graph_.nodes[id];
    const ConstantPtr& constant = values.constant(node);
    const Tensor* tiny = constant ? constant->tiny() : nullptr;
    values_.push_back({.struct_size = sizeof(stepdown_value),
                       .id = id,
                       .type = node.type.type,
                       .rank = node.type.rank(),
                       .shape = values.shape(node).data(),
                       .constant = constant ? constant->id() : 0,
                       .data = tiny != nullptr ? tiny->data() : nullptr});
    nodes_.push_back({sizeof(stepdown_node), node.op, 0, nullptr, &values_.back(), 0, nullptr, ""});
  }
  for (const NodeId id : computed) {
    const Node& node = graph_.nodes[id];
    const std::vector<Attribute>& attributes = values.attributes(node).all();
    stepdown_node& flat = nodes_[position_of(id)];
    flat.op_name = op_name(node.op);
    flat.input_count = node.inputs.size();
    flat.inputs = input_lists_.data() + input_lists_.size();
    flat.attribute_count = attributes.size();
    flat.attributes = attribute_lists_.data() + attribute_lists_.size();
    for (const NodeId input : node.inputs) input_lists_.push_back(&values_[position_of(input)]);
    for (const Attribute& each : attributes) {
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
                      add(node.output), list.size(), list.data(), op_name(node.op)});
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
