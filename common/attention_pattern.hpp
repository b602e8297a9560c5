// Recognises attention among a subgraph's nodes, as exporters spell it.
#pragma once

#include <algorithm>

#include "common/subgraphs.hpp"

namespace stepdown::plugin {

// softmax(scale * queries x keys + mask) x values
struct AttentionPattern {
  const Value* queries = nullptr;
  const Value* keys = nullptr;
  const Value* values = nullptr;
  const Value* mask = nullptr;  // May stay null.
  float scale = 1;
  bool keys_by_rows = false;  // [tokens, depth], as the values are.
  bool zeroes_nans = false;   // Among the softmax's results, where a query may see nothing.
  // All that it stands for. Nothing else reads their results, but for the last one's.
  std::vector<const Node*> nodes{};

  [[nodiscard]] const Value& result() const { return nodes.back()->output; }
};

namespace detail {

class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Dataflow& dataflow) : dataflow_(dataflow) {}

  std::optional<AttentionPattern> match(const Node& scores) {
    if (!is_product_of_variables(scores) || dataflow_.is_taken(&scores)) return std::nullopt;
    found_.nodes = {&scores};
    found_.keys_by_rows = scores.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
    found_.queries = take_scaling_before(scores.inputs[0]);
    found_.keys = take_scaling_before(scores.inputs[1]);
    take_scalings_after();
    take_mask();

    const Node* softmax = next();
    if (softmax == nullptr || !is_softmax_of_rows(*softmax)) return std::nullopt;
    found_.nodes.push_back(softmax);
    found_.zeroes_nans = take_nan_guard();

    const Node* mix = next();
    if (mix == nullptr || !mixes_values(*mix, found_.result())) return std::nullopt;
    found_.nodes.push_back(mix);
    found_.values = &mix->inputs[1];
    return std::move(found_);
  }

 private:
  struct Scaling {
    const Value* operand;
    float factor;
  };

  static bool is_product_of_variables(const Node& node) {
    return node.op == STEPDOWN_OP_MATMUL && !is_dense_layer(node) &&
           node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0;
  }

  static bool is_softmax_of_rows(const Node& node) {
    return node.op == STEPDOWN_OP_SOFTMAX && node.attributes.axis() + 1 == node.output.shape.size();
  }

  // weights x values, with one row of the result for each row of the weights.
  static bool mixes_values(const Node& node, const Value& weights) {
    const auto all_but_last = [](const Shape& shape) {
      return std::span(shape).first(shape.size() - 1);
    };
    return is_product_of_variables(node) && node.inputs[0].id == weights.id &&
           node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) == 0 &&
           std::ranges::equal(all_but_last(node.output.shape), all_but_last(weights.shape));
  }

  // Nothing unless the node only multiplies or divides a value by a constant number.
  static std::optional<Scaling> scaling_of(const Node& node) {
    const bool divides = node.op == STEPDOWN_OP_DIV;
    if (node.op != STEPDOWN_OP_MUL && !divides) return std::nullopt;
    const bool number_is_first = node.inputs[0].count() == 1 && node.inputs[0].constant != 0;
    if (divides && number_is_first) return std::nullopt;
    const std::optional<double> number = constant_number(node.inputs[number_is_first ? 0 : 1]);
    const Value& operand = node.inputs[number_is_first ? 1 : 0];
    if (!number || operand.shape != node.output.shape) return std::nullopt;
    const auto factor = static_cast<float>(*number);
    return Scaling{&operand, divides ? 1 / factor : factor};
  }

  [[nodiscard]] const Node* next() const { return dataflow_.free_sole_reader(found_.result()); }

  // Exporters scale the scores, or the queries and the keys. If `factor` is scaled for this product
  // alone, takes that node in, and returns the value from before it.
  const Value* take_scaling_before(const Value& factor) {
    const Node* writer = dataflow_.uses_of(factor).writer;
    if (writer == nullptr || dataflow_.is_taken(writer) ||
        dataflow_.free_sole_reader(factor) == nullptr)
      return &factor;
    const std::optional<Scaling> scaling = scaling_of(*writer);
    if (!scaling) return &factor;
    found_.scale *= scaling->factor;
    found_.nodes.insert(found_.nodes.begin(), writer);
    return scaling->operand;
  }

  void take_scalings_after() {
    while (const Node* node = next()) {
      const std::optional<Scaling> scaling = scaling_of(*node);
      if (!scaling) return;
      found_.scale *= scaling->factor;
      found_.nodes.push_back(node);
    }
  }

  void take_mask() {
    const Value& scores = found_.result();
    const Node* node = next();
    if (node == nullptr || node->op != STEPDOWN_OP_ADD || node->output.shape != scores.shape)
      return;
    found_.nodes.push_back(node);
    found_.mask = &input_beside(*node, scores);
  }

  // where(x == x, x, 0), if nothing else reads x.
  bool take_nan_guard() {
    const Value& x = found_.result();
    const Dataflow::Uses uses = dataflow_.uses_of(x);
    const Node* where = uses.last_reader;
    if (uses.reads != 3 || where == nullptr || where->op != STEPDOWN_OP_WHERE) return false;
    const Value& condition = where->inputs[0];
    const Value& if_true = where->inputs[1];
    const bool is_zero = constant_number(where->inputs[2]) == 0.0;
    if (if_true.id != x.id || !is_zero || where->output.shape != x.shape) return false;

    const Node* equal = dataflow_.uses_of(condition).writer;
    if (equal == nullptr || equal->op != STEPDOWN_OP_EQUAL) return false;
    const bool compares_x_with_x = equal->inputs[0].id == x.id && equal->inputs[1].id == x.id;
    if (!compares_x_with_x || dataflow_.free_sole_reader(condition) != where) return false;
    found_.nodes.insert(found_.nodes.end(), {equal, where});
    return true;
  }

  const Dataflow& dataflow_;
  AttentionPattern found_;
};

}  // namespace detail

// The attention whose first product is `scores`, if none of its nodes is taken. This takes none.
inline std::optional<AttentionPattern> attention_from(const Node& scores,
                                                      const Dataflow& dataflow) {
  return detail::AttentionMatcher(dataflow).match(scores);
}

}  // namespace stepdown::plugin
