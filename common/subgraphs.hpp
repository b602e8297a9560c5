// What a plugin asks of a subgraph before it fuses nodes.
#pragma once

#include <cstring>
#include <memory_resource>
#include <unordered_map>

#include <stepdown/plugin/graph.hpp>

#include "common/numbers.hpp"

namespace stepdown::plugin {

// Nothing unless the value is a floating-point constant of one element.
inline std::optional<double> constant_number(const Value& value) {
  if (value.count() != 1 || value.data.empty() || !is_float(value.type)) return std::nullopt;
  return visit_type(value.type, [&](auto element) {
    std::memcpy(&element, value.data.data(), sizeof element);
    return convert<double>(element);
  });
}

// The other input of a binary node.
inline const Value& input_beside(const Node& node, const Value& known) {
  return node.inputs[node.inputs[0].id == known.id ? 1 : 0];
}

// A product with a constant matrix on the right.
inline bool multiplies_by_weights(const Node& node) {
  if (node.op != STEPDOWN_OP_MATMUL) return false;
  const Value& right = node.inputs[1];
  return right.constant != 0 && right.shape.size() == 2;
}

// The same in float32, the only type in which a CPU's kernels add a bias and activate.
inline bool is_dense_layer(const Node& node) {
  return multiplies_by_weights(node) && node.output.type == STEPDOWN_FLOAT32;
}

// A constant with one number for each position along the last axis of `of`.
inline bool is_bias(const Value& value, const Value& of) {
  const std::int64_t columns = of.shape.back();
  return value.constant != 0 && value.count() == columns &&
         (value.shape.empty() || value.shape.back() == columns);
}

// Which nodes read each value, and which nodes a fusion has taken. It borrows the subgraph.
class Dataflow {
 public:
  explicit Dataflow(const Subgraph& subgraph)
      : first_(subgraph.nodes.data()), is_taken_(subgraph.nodes.size(), false) {
    uses_.reserve(subgraph.nodes.size() + subgraph.inputs.size());
    for (const Node& node : subgraph.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant != 0) continue;
        Uses& uses = uses_[input.id];
        uses.last_reader = &node;
        ++uses.reads;
      }
    }
    for (const Value& output : subgraph.outputs) uses_[output.id].last_reader = nullptr;
  }

  [[nodiscard]] std::size_t index_of(const Node* node) const { return node - first_; }
  [[nodiscard]] bool is_taken(const Node* node) const {
    return node != nullptr && is_taken_[index_of(node)];
  }
  void take(const Node* node) { is_taken_[index_of(node)] = true; }

  // Null if the value has several readers, is an output, or its reader is taken.
  [[nodiscard]] const Node* free_sole_reader(const Value& value) const {
    const auto found = uses_.find(value.id);
    if (found == uses_.end()) return nullptr;  // A constant.
    const Uses& uses = found->second;
    return uses.reads == 1 && !is_taken(uses.last_reader) ? uses.last_reader : nullptr;
  }

 private:
  struct Uses {
    const Node* last_reader = nullptr;  // Null for an output.
    int reads = 0;
  };

  const Node* first_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::uint64_t, Uses> uses_{&memory_};  // By value id.
  std::vector<bool> is_taken_;                                   // By node.
};

}  // namespace stepdown::plugin
