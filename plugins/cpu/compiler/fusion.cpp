// A group grows from its head, one node at a time, for as long as its result has one reader that
// the kernel can stand in for. A result with a second reader has to be stored, which ends the
// group. Attention is looked for first, since its products would otherwise each start a group.

#include "plugins/cpu/compiler/fusion.hpp"

#include <algorithm>
#include <cstring>
#include <memory_resource>
#include <unordered_map>

namespace stepdown::cpu {
namespace {

using plugin::Node;
using plugin::Value;

// The other input of a binary node.
const Value& input_beside(const Node& node, const Value& known) {
  return node.inputs[node.inputs[0].id == known.id ? 1 : 0];
}

// A constant with one number for each column of a dense layer.
bool is_bias(const Value& value, const Node& layer) {
  const Size columns = layer.output.shape.back();
  return is_dense_layer(layer) && value.constant != 0 && value.count() == columns &&
         (value.shape.empty() || value.shape.back() == columns);
}

bool is_product_of_variables(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL && !is_dense_layer(node) &&
         node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0;
}

bool is_softmax_of_rows(const Node& node) {
  return node.op == STEPDOWN_OP_SOFTMAX && node.attributes.axis() + 1 == node.output.shape.size();
}

// weights x values, with one row of the result for each row of the weights.
bool mixes_values(const Node& node, const Value& weights) {
  const auto all_but_last = [](const Shape& shape) {
    return std::span(shape).first(shape.size() - 1);
  };
  return is_product_of_variables(node) && node.inputs[0].id == weights.id &&
         node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) == 0 &&
         std::ranges::equal(all_but_last(node.output.shape), all_but_last(weights.shape));
}

struct Scaling {
  const Value* operand;
  float factor;
};

// Nothing unless the node only multiplies or divides a value by a constant number.
std::optional<Scaling> scaling_of(const Node& node) {
  const bool divides = node.op == STEPDOWN_OP_DIV;
  if ((node.op != STEPDOWN_OP_MUL && !divides) || node.output.type != STEPDOWN_FLOAT32)
    return std::nullopt;
  const bool number_is_first = node.inputs[0].count() == 1 && node.inputs[0].constant != 0;
  if (divides && number_is_first) return std::nullopt;
  const Value& number = node.inputs[number_is_first ? 0 : 1];
  const Value& operand = node.inputs[number_is_first ? 1 : 0];
  if (number.data.size() != sizeof(float) || operand.shape != node.output.shape)
    return std::nullopt;

  float factor = 0;
  std::memcpy(&factor, number.data.data(), sizeof factor);
  return Scaling{&operand, divides ? 1 / factor : factor};
}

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
      : subgraph_(subgraph), rules_(rules), is_taken_(subgraph.nodes.size(), false) {
    uses_.reserve(subgraph.nodes.size() + subgraph.inputs.size());
    for (const Node& node : subgraph.nodes) {
      uses_[node.id()].writer = &node;
      for (const Value& input : node.inputs) {
        if (input.constant != 0) continue;
        Uses& uses = uses_[input.id];
        uses.last_reader = &node;
        ++uses.reads;
      }
    }
    for (const Value& output : subgraph.outputs) uses_[output.id].last_reader = nullptr;
  }

  std::vector<Group> run() {
    std::vector<Group> groups;
    groups.reserve(subgraph_.nodes.size());
    if (rules_.is_vector_layer != nullptr) {
      for (const Node& node : subgraph_.nodes) {
        std::optional<Group> attention = attention_from(node);
        if (!attention) continue;
        for (const Node* each : attention->nodes) take(each);
        groups.push_back(std::move(*attention));
      }
    }
    for (const Node& node : subgraph_.nodes) {
      if (!is_taken(&node)) groups.push_back(layer_from(node));
    }
    // A group runs where its last node stood, since its residual may come after its head.
    std::vector<Group*> by_last_node(subgraph_.nodes.size(), nullptr);
    for (Group& group : groups) by_last_node[index_of(group.nodes.back())] = &group;
    std::vector<Group> in_order;
    in_order.reserve(groups.size());
    for (Group* group : by_last_node) {
      if (group != nullptr) in_order.push_back(std::move(*group));
    }
    return in_order;
  }

 private:
  // Of a value that is no constant.
  struct Uses {
    const Node* writer = nullptr;
    const Node* last_reader = nullptr;  // Null for an output.
    int reads = 0;
  };

  [[nodiscard]] std::size_t index_of(const Node* node) const {
    return node - subgraph_.nodes.data();
  }
  [[nodiscard]] bool is_taken(const Node* node) const {
    return node != nullptr && is_taken_[index_of(node)];
  }
  void take(const Node* node) { is_taken_[index_of(node)] = true; }

  // Null if the value has several readers, is an output, or its reader is in a group already.
  const Node* free_sole_reader(const Value& value) {
    const Node* reader = uses_[value.id].reads == 1 ? uses_[value.id].last_reader : nullptr;
    return is_taken(reader) ? nullptr : reader;
  }

  // ---- Layers ----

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

    const Value& addend = input_beside(next, so_far);
    if (group.bias == nullptr && is_bias(addend, head)) {
      group.bias = &addend;
      return true;
    }
    const bool kernel_takes_residual = !is_vector_layer(head) || !is_depthwise(head);
    if (!kernel_takes_residual || group.residual != nullptr || addend.shape != so_far.shape)
      return false;
    group.residual = &addend;
    return true;
  }

  Group layer_from(const Node& head) {
    Group group{.head = &head, .nodes = {&head}};
    const bool is_convolution =
        head.op == STEPDOWN_OP_CONV || head.op == STEPDOWN_OP_CONV_TRANSPOSE;
    if (is_convolution && head.inputs.size() > 2) group.bias = &head.inputs[2];
    if (!is_vector_layer(head) && !is_library_layer(head)) return group;

    const Node* next = free_sole_reader(group.result());
    while (next != nullptr && absorb(group, *next)) {
      group.nodes.push_back(next);
      take(next);
      next = free_sole_reader(group.result());
    }

    const bool is_expansion =
        is_vector_layer(head) && is_pointwise(head) && group.residual == nullptr;
    if (!is_expansion || next == nullptr || !is_depthwise(*next) || !is_vector_layer(*next))
      return group;
    const bool feeds_the_image = next->inputs[0].id == group.result().id;  // And not the weights.
    if (!feeds_the_image) return group;
    take(next);
    Group depthwise = layer_from(*next);
    depthwise.nodes.insert(depthwise.nodes.begin(), group.nodes.begin(), group.nodes.end());
    depthwise.expansion = std::make_shared<Group>(std::move(group));
    return depthwise;
  }

  // ---- Attention ----

  // Exporters scale the scores, or the queries and the keys. If `factor` is scaled for this product
  // alone, takes that node in, and returns the value from before it.
  const Value* take_scaling_before(const Value& factor, Group& group, float& scale) {
    const Node* writer = uses_[factor.id].writer;
    if (writer == nullptr || is_taken(writer) || free_sole_reader(factor) == nullptr)
      return &factor;
    const std::optional<Scaling> scaling = scaling_of(*writer);
    if (!scaling) return &factor;
    scale *= scaling->factor;
    group.nodes.insert(group.nodes.begin(), writer);
    return scaling->operand;
  }

  void take_scalings_after(Group& group, float& scale) {
    while (const Node* next = free_sole_reader(group.result())) {
      const std::optional<Scaling> scaling = scaling_of(*next);
      if (!scaling) return;
      scale *= scaling->factor;
      group.nodes.push_back(next);
    }
  }

  // Returns the mask, or null if there is none.
  const Value* take_mask(Group& group) {
    const Value& scores = group.result();
    const Node* next = free_sole_reader(scores);
    if (next == nullptr || next->op != STEPDOWN_OP_ADD || next->output.shape != scores.shape)
      return nullptr;
    group.nodes.push_back(next);
    return &input_beside(*next, scores);
  }

  // where(x == x, x, 0), if nothing else reads x.
  bool take_nan_guard(Group& group) {
    const Value& x = group.result();
    const Node* where = uses_[x.id].last_reader;
    if (uses_[x.id].reads != 3 || where == nullptr || where->op != STEPDOWN_OP_WHERE) return false;
    const Value& condition = where->inputs[0];
    const Value& if_true = where->inputs[1];
    const Value& if_false = where->inputs[2];
    const bool is_zero = if_false.data == std::vector<std::byte>(sizeof(float));
    if (if_true.id != x.id || !is_zero || where->output.shape != x.shape) return false;

    const Node* equal = uses_[condition.id].writer;
    if (equal == nullptr || equal->op != STEPDOWN_OP_EQUAL) return false;
    const bool compares_x_with_x = equal->inputs[0].id == x.id && equal->inputs[1].id == x.id;
    if (!compares_x_with_x || free_sole_reader(condition) != where) return false;
    group.nodes.insert(group.nodes.end(), {equal, where});
    return true;
  }

  std::optional<Group> attention_from(const Node& scores) {
    if (!is_product_of_variables(scores) || is_taken(&scores)) return std::nullopt;
    Group group{.head = &scores, .nodes = {&scores}};
    Attention attention{.keys_by_rows = scores.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0};
    attention.queries = take_scaling_before(scores.inputs[0], group, attention.scale);
    attention.keys = take_scaling_before(scores.inputs[1], group, attention.scale);
    take_scalings_after(group, attention.scale);
    attention.mask = take_mask(group);

    const Node* softmax = free_sole_reader(group.result());
    if (softmax == nullptr || !is_softmax_of_rows(*softmax)) return std::nullopt;
    group.nodes.push_back(softmax);
    attention.zeroes_nans = take_nan_guard(group);

    const Node* mix = free_sole_reader(group.result());
    if (mix == nullptr || !mixes_values(*mix, group.result())) return std::nullopt;
    group.nodes.push_back(mix);
    attention.values = &mix->inputs[1];
    group.attention = attention;
    return group;
  }

  const plugin::Subgraph& subgraph_;
  FusionRules rules_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::uint64_t, Uses> uses_{&memory_};  // By value id.
  std::vector<bool> is_taken_;  // By node: it is in another's group.
};

}  // namespace

std::vector<Group> fuse(const plugin::Subgraph& subgraph, const FusionRules& rules) {
  return Fuser(subgraph, rules).run();
}

}  // namespace stepdown::cpu
