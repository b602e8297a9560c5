#include "core/graph/builder.hpp"

#include <algorithm>
#include <bit>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"

namespace stepdown::core {
namespace {

std::uint64_t recipe_hash(const Node& node, const std::vector<ConstantPtr>& inputs) {
  Shape words{node.op, std::ssize(inputs)};
  for (const ConstantPtr& input : inputs) words.push_back(static_cast<std::int64_t>(input->id()));
  for (const Attribute& attribute : node.attributes.all()) {
    words.insert(words.end(), {attribute.id, std::bit_cast<std::int64_t>(attribute.real),
                               std::ssize(attribute.integers)});
    words.insert(words.end(), attribute.integers.begin(), attribute.integers.end());
  }
  return hash_bytes(words.data(), words.size() * sizeof(std::int64_t));
}

// The constant that a node computes from constants. A large one is only a recipe, so a new plan
// pays nothing for weights that a backend has already packed.
ConstantPtr fold(Node node, const std::vector<ConstantPtr>& inputs, Evaluator evaluator) {
  const std::uint64_t identity = recipe_hash(node, inputs);
  TensorType type = node.type;
  auto source = [node = std::move(node), inputs, evaluator](std::byte* out) {
    if (node.op == STEPDOWN_OP_RESHAPE) return inputs[0]->read(out);
    std::vector<Tensor> loaded;
    loaded.reserve(inputs.size());
    for (const ConstantPtr& input : inputs) loaded.push_back(input->load());
    evaluator(node.op, node.attributes, loaded, node.type, out);
  };
  return Constant::deferred(std::move(type), identity, std::move(source), inputs);
}

// A few rows of a large table, such as those of the positions. They differ from plan to plan, and
// folding would read the whole table each time.
bool is_lookup(const Node& node, const std::vector<ConstantPtr>& inputs) {
  constexpr std::size_t kLarge = std::size_t{256} << 10;
  return node.op == STEPDOWN_OP_GATHER && is_float(node.type.type) &&
         inputs[1]->type().rank() > 0 &&
         inputs[0]->type().bytes() > std::max(kLarge, 2 * node.type.bytes());
}

}  // namespace

std::optional<double> Value::scalar() const {
  if (!is_constant() || count() != 1) return std::nullopt;
  return node().constant->load().reals()[0];
}

Value Builder::input(TensorType type) {
  graph_.inputs.push_back(graph_.nodes.size());
  const Value value = append({.type = std::move(type)});
  return value.count() == 0 ? constant(Tensor(value.node().type)) : value;
}

Value Builder::constant(ConstantPtr constant) {
  TensorType type = constant->type();
  return append({.type = std::move(type), .constant = std::move(constant)});
}

Value Builder::scalar(Type type, double value) {
  return constant(Tensor::of({type, {}}, std::span(&value, 1)));
}

Value Builder::integers(Shape shape, std::span<const std::int64_t> values) {
  return constant(Tensor::of({STEPDOWN_INT64, std::move(shape)}, values));
}

Value Builder::emit(Op op, const std::vector<Value>& inputs, Attributes attributes,
                    const TensorType& wanted) {
  Node node{.op = op, .attributes = std::move(attributes)};
  std::vector<const TensorType*> types;
  std::vector<ConstantPtr> constants;
  for (const Value& input : inputs) {
    node.inputs.push_back(input.id());
    types.push_back(&input.node().type);
    if (input.is_constant()) constants.push_back(input.node().constant);
  }
  node.type = infer(op, {types, node.attributes, wanted});

  if (node.type.count() == 0) return constant(Tensor(node.type));
  // A Reshape makes nothing, and the core takes it for a view, which a constant has no buffer for.
  if (constants.size() == inputs.size() && !is_lookup(node, constants) &&
      (op == STEPDOWN_OP_RESHAPE || Constant::is_affordable(node.type, constants))) {
    return constant(fold(std::move(node), constants, evaluator_));
  }
  for (const TensorType* type : types) {
    if (type->count() == 0) fail_unsupported("It reads an empty tensor.", type->text());
  }
  node.origins = origins_;
  return append(std::move(node));
}

Value Builder::append(Node node) {
  check_count(graph_.nodes.size() + 1, kMaxExpandedNodes, "nodes once its ops are spelt out");
  graph_.nodes.push_back(std::move(node));
  return {*this, graph_.nodes.size() - 1};
}

Graph Builder::finish(const std::vector<Value>& outputs) {
  for (const Value& output : outputs) graph_.outputs.push_back(output.id());
  return prune(std::move(graph_));
}

}  // namespace stepdown::core
