#include "core/onnx/custom_ops.hpp"

#include <fmt/format.h>

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// Like an op whose shapes depend on data, it cuts the model, and shares a cut with others.
constexpr Operator kCustomOperator{"custom op", 0, kMany, "", nullptr, Need::kData};

std::string qualified_name(const CustomOps::key_type& key) {
  const auto& [domain, name] = key;
  return domain.empty() ? name : domain + "." + name;
}

}  // namespace

void add_custom_op(CustomOps& ops, std::string domain, std::string name,
                   const std::shared_ptr<const CustomOp>& op) {
  if (name.empty()) {
    throw Error({.code = "argument.invalid",
                 .message = "A custom op has no name.",
                 .remedy = "Give it the `op_type` of its nodes."});
  }
  if (domain == "ai.onnx") domain.clear();
  const CustomOps::key_type key{std::move(domain), std::move(name)};
  if (ops.try_emplace(key, op).second) return;
  throw Error({.code = "argument.invalid",
               .message = fmt::format("The custom op {} is registered twice.", qualified_name(key)),
               .remedy = "Register it once. For another kernel, use other options."});
}

bool link_custom_op(Node& node, const CustomOps& ops) {
  if (ops.empty()) return false;
  const auto found = ops.find({node.domain, node.op_type});
  if (found == ops.end()) return false;
  node.translator = &kCustomOperator;
  node.custom_op = found->second.get();
  return true;
}

void load_custom_attributes(Node& node) {
  for (Attribute& attribute : node.attributes) {
    if (auto* tensor = std::get_if<ConstantPtr>(&attribute.value))
      *tensor = Constant::of((*tensor)->load());
    const bool is_graph = std::holds_alternative<BodyPtr>(attribute.value);
    if (!is_graph && !std::holds_alternative<UnreadValue>(attribute.value)) continue;
    fail_unsupported(
        fmt::format("{} has an attribute '{}' of a kind that a custom op can't be given.",
                    node.label(), attribute.name),
        is_graph ? "a graph" : "another kind", "numbers, strings, or one tensor of numbers");
  }
}

std::vector<std::string> custom_op_names(const CustomOps& ops) {
  std::vector<std::string> names;
  names.reserve(ops.size());
  for (const auto& [key, op] : ops) names.push_back(qualified_name(key));
  return names;
}

void fail_custom_op(std::string message, std::string found, std::string required) {
  throw Error({"op.failed", std::move(message), std::move(found), std::move(required),
               "Check the node's inputs, and the custom op that this program registered for it."});
}

}  // namespace stepdown::core::onnx
