#include "core/graph/folding.hpp"

#include <algorithm>

#include "core/graph/hasher.hpp"

namespace stepdown::core {
namespace {

constexpr std::int64_t kLargeCount = 65536;

std::uint64_t recipe_hash(const Node& node, const std::vector<ConstantPtr>& inputs) {
  Hasher hasher(node.op);
  for (const ConstantPtr& input : inputs) hasher.add(input->id());
  return hasher.add(node.attributes).value();
}

// A few rows of a large table, such as those of the positions. They differ from plan to plan, and
// folding would read the whole table each time.
bool is_lookup(const Node& node, const std::vector<ConstantPtr>& inputs) {
  if (node.op == STEPDOWN_OP_BLOCK_GATHER) return true;
  const TypeInfo type = type_info(node.type.type);
  const bool holds_weights = type.kind == 'f' || (type.kind != 'b' && type.bytes == 1);
  return node.op == STEPDOWN_OP_GATHER && holds_weights && inputs[1]->type().rank() > 0 &&
         inputs[0]->type().count() > std::max(kLargeCount, 2 * node.type.count());
}

bool is_broadcast(const Node& node, const std::vector<ConstantPtr>& inputs) {
  std::int64_t count_read = 0;
  for (const ConstantPtr& input : inputs) count_read += input->type().count();
  return node.type.count() > count_read;
}

}  // namespace

bool should_fold(const Node& node, const std::vector<ConstantPtr>& inputs, Folding folding) {
  // A Reshape makes nothing, and the core takes it for a view, which a constant has no buffer for.
  if (node.op == STEPDOWN_OP_RESHAPE) return true;
  if (is_lookup(node, inputs) || !Constant::is_affordable(node.type, inputs)) return false;
  if (folding == Folding::kAll || node.type.count() <= kLargeCount) return true;
  if (is_broadcast(node, inputs)) return false;
  return folding == Folding::kButLargeBroadcasts || node.op != STEPDOWN_OP_SLICE;
}

ConstantPtr fold(Node node, const std::vector<ConstantPtr>& inputs, Evaluator evaluator) {
  if (node.op == STEPDOWN_OP_RESHAPE) return Constant::reshaped(inputs[0], node.type.shape);
  const std::uint64_t identity = recipe_hash(node, inputs);
  TensorType type = node.type;
  auto source = [node = std::move(node), inputs, evaluator](std::byte* out) {
    std::vector<Tensor> loaded;
    loaded.reserve(inputs.size());
    for (const ConstantPtr& input : inputs) loaded.push_back(input->load());
    evaluator(node.op, node.attributes, loaded, node.type, out);
  };
  return Constant::deferred(std::move(type), identity, std::move(source), inputs);
}

}  // namespace stepdown::core
