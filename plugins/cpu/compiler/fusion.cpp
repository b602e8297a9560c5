// A group grows from its head, one node at a time, for as long as its result has one reader that
// the kernel can stand in for. A result with a second reader has to be stored, which ends the
// group.

#include "plugins/cpu/compiler/fusion.hpp"

#include <algorithm>
#include <cstring>

namespace stepdown::cpu {
namespace {

using plugin::Node;
using plugin::Value;

// Takes in a multiplication by a number, and then the addition of one, after an activation that
// has a pass of its own anyway.
bool absorb_scale_or_shift(Group& group, const Node& next) {
  const Activation activation = vector_activation(*group.activation).value_or(Activation());
  const bool is_arithmetic = next.op == STEPDOWN_OP_MUL || next.op == STEPDOWN_OP_ADD;
  if (activation.kind == Activation::kClamp || !is_arithmetic || group.shift != 0) return false;
  const Value& number = input_beside(next, group.result());
  if (number.data.size() != sizeof(float) || (next.op == STEPDOWN_OP_MUL && group.scale != 1))
    return false;
  std::memcpy(next.op == STEPDOWN_OP_MUL ? &group.scale : &group.shift, number.data.data(),
              sizeof(float));
  return true;
}

class Fuser {
 public:
  Fuser(const plugin::Subgraph& subgraph, const FusionRules& rules)
      : subgraph_(subgraph), rules_(rules), dataflow_(subgraph) {}

  std::vector<Group> run() {
    std::vector<Group> groups;
    groups.reserve(subgraph_.nodes.size());
    for (const Node& node : subgraph_.nodes) {
      if (!dataflow_.is_taken(&node)) groups.push_back(layer_from(node));
    }
    // A group runs where its last node stood, since its residual may come after its head.
    std::vector<Group*> by_last_node(subgraph_.nodes.size(), nullptr);
    for (Group& group : groups) by_last_node[dataflow_.index_of(group.nodes.back())] = &group;
    std::vector<Group> in_order;
    in_order.reserve(groups.size());
    for (Group* group : by_last_node) {
      if (group != nullptr) in_order.push_back(std::move(*group));
    }
    return in_order;
  }

 private:
  [[nodiscard]] bool is_vector_layer(const Node& node) const {
    return rules_.is_vector_layer != nullptr && rules_.is_vector_layer(node);
  }

  [[nodiscard]] bool is_library_layer(const Node& node) const {
    return rules_.has_library && (node.op == STEPDOWN_OP_CONV || is_dense_layer(node));
  }

  // Gives `next` its role in the group, if it has one. Kernels add first, and activate last.
  bool absorb(Group& group, const Node& next) const {
    const Node& head = *group.head;
    const Value& so_far = group.result();
    if (next.output.shape != so_far.shape) return false;
    if (group.activation != nullptr) return absorb_scale_or_shift(group, next);

    if (next.op != STEPDOWN_OP_ADD) {
      const bool is_known = vector_activation(next).has_value();
      if (is_known) group.activation = &next;
      return is_known;
    }

    const bool has_columns = is_dense_layer(head) || head.op == STEPDOWN_OP_BLOCK_MATMUL;
    const Value& addend = input_beside(next, so_far);
    if (group.bias == nullptr && has_columns && is_bias(addend, so_far)) {
      group.bias = &addend;
      return true;
    }
    const bool kernel_takes_residual = !is_vector_layer(head) || !is_depthwise(head);
    if (!kernel_takes_residual || group.residual != nullptr || addend.shape != so_far.shape)
      return false;
    group.residual = &addend;
    return true;
  }

  // A scale and a shift, as after a norm, take one pass over the data.
  void absorb_addition(Group& group) {
    const Value& product = group.result();
    const Node* next = dataflow_.free_sole_reader(product);
    if (product.type != STEPDOWN_FLOAT32 || next == nullptr || next->op != STEPDOWN_OP_ADD ||
        next->output.shape != product.shape)
      return;
    group.residual = &input_beside(*next, product);
    group.nodes.push_back(next);
    dataflow_.take(next);
  }

  Group layer_from(const Node& head) {
    Group group{.head = &head, .nodes = {&head}};
    const bool is_convolution =
        head.op == STEPDOWN_OP_CONV || head.op == STEPDOWN_OP_CONV_TRANSPOSE;
    if (is_convolution && head.inputs.size() > 2) group.bias = &head.inputs[2];
    if (head.op == STEPDOWN_OP_MUL) absorb_addition(group);
    if (!is_vector_layer(head) && !is_library_layer(head)) return group;

    const Node* next = dataflow_.free_sole_reader(group.result());
    while (next != nullptr && absorb(group, *next)) {
      group.nodes.push_back(next);
      dataflow_.take(next);
      next = dataflow_.free_sole_reader(group.result());
    }

    const bool is_expansion =
        is_vector_layer(head) && is_pointwise(head) && group.residual == nullptr;
    if (!is_expansion || next == nullptr || !is_depthwise(*next) || !is_vector_layer(*next))
      return group;
    const bool feeds_the_image = next->inputs[0].id == group.result().id;  // And not the weights.
    if (!feeds_the_image) return group;
    dataflow_.take(next);
    Group depthwise = layer_from(*next);
    depthwise.nodes.insert(depthwise.nodes.begin(), group.nodes.begin(), group.nodes.end());
    depthwise.expansion = std::make_shared<Group>(std::move(group));
    return depthwise;
  }

  const plugin::Subgraph& subgraph_;
  FusionRules rules_;
  plugin::Dataflow dataflow_;
};

}  // namespace

std::vector<Group> fuse(const plugin::Subgraph& subgraph, const FusionRules& rules) {
  return Fuser(subgraph, rules).run();
}

}  // namespace stepdown::cpu
