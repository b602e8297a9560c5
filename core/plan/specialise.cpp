#include "core/plan/specialise.hpp"

#include <fmt/format.h>

#include <map>
#include <set>

#include "core/graph/errors.hpp"
#include "core/graph/limits.hpp"
#include "core/graph/simplify.hpp"
#include "core/graph/text.hpp"
#include "core/onnx/operators.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// An input that decides a shape is part of a plan's key, so it must be small.
constexpr std::int64_t kLargestDecider = 256;

// The model's inputs that a node's result depends on.
std::vector<std::size_t> inputs_behind(const onnx::Model& model, Origin node) {
  std::vector<bool> behind(model.names.size(), false);
  for (Origin i = node + 1; i-- > 0;) {
    const onnx::Node& each = model.nodes[i];
    const auto is_behind = [&](onnx::Slot slot) { return slot != onnx::kOmitted && behind[slot]; };
    if (i != node && std::none_of(each.outputs.begin(), each.outputs.end(), is_behind)) continue;
    for (const onnx::Slot slot : each.inputs) {
      if (slot != onnx::kOmitted) behind[slot] = true;
    }
  }
  std::vector<std::size_t> inputs;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    if (behind[model.inputs[i].slot]) inputs.push_back(i);
  }
  return inputs;
}

class Specialiser {
 public:
  Specialiser(const onnx::Model& model, std::span<const Feed> feeds)
      : model_(model), feeds_(feeds), values_(model.names.size()) {}

  Specialised run() {
    for (std::size_t i = 0; i < feeds_.size(); ++i) {
      values_[model_.inputs[i].slot] = builder_.input(feeds_[i].type);
    }
    for (const onnx::Initializer& weight : model_.initializers) {
      values_[weight.slot] = builder_.constant(weight.constant);
    }
    for (Origin node = 0; node < model_.nodes.size(); ++node) {
      try {
        translate(node);
      } catch (const Error& error) {
        throw Error(at_node(blamed(error.reason(), node), model_, node, feeds_));
      }
    }
    std::vector<Value> outputs;
    for (const onnx::Port& output : model_.outputs) {
      outputs.push_back(values_[output.slot]);
      if (output.type == 0 || output.type == outputs.back().type()) continue;
      fail_invalid(
          fmt::format("Output '{}' is not of the type that the model declares.", output.name),
          onnx::type_name(outputs.back().type()), onnx::type_name(output.type));
    }
    return {simplify(builder_.finish(outputs), reference::evaluate), std::move(deciders_)};
  }

 private:
  void translate(Origin origin) {
    const onnx::Node& node = model_.nodes[origin];
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const onnx::Slot slot : node.inputs) {
      inputs.push_back(slot == onnx::kOmitted ? Value() : values_[slot]);
    }
    builder_.set_origins({origin});
    const onnx::Results results = node.translator->translate(
        {builder_, node, model_.opset.value_or(0), std::move(inputs), resolver_});
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == onnx::kOmitted) continue;
      if (i >= results.size() || !results[i]) {
        fail_unsupported(fmt::format("Stepdown doesn't compute its output {}.", i),
                         fmt::format("'{}'", model_.names[node.outputs[i]]));
      }
      values_[node.outputs[i]] = results[i];
    }
  }

  // A caller who had no say in any shape is not at fault.
  [[nodiscard]] Reason blamed(Reason reason, Origin node) const {
    const std::vector<std::size_t> inputs = inputs_behind(model_, node);
    const auto is_free = [&](std::size_t input) { return !model_.inputs[input].is_fixed(); };
    if ((reason.code == "input.shape" || reason.code == "input.index") && deciders_.empty() &&
        std::none_of(inputs.begin(), inputs.end(), is_free)) {
      reason.code = "model.invalid";
      reason.remedy = kExportAgain;
    }
    return reason;
  }

  // Computes a value now, from the caller's data if need be.
  Tensor resolve(Value value) {
    if (value.is_constant()) return value.node().constant->load();
    const Graph& graph = builder_.graph();
    std::set<NodeId> missing;
    for (std::vector<NodeId> pending{value.id()}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (resolved_.contains(id) || !missing.insert(id).second) continue;
      pending.insert(pending.end(), graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
    }
    for (const NodeId id : missing) {
      const Node& node = graph.nodes[id];
      if (node.op == kLeaf) {
        resolved_[id] = node.constant ? node.constant->load() : decide_by(id);
        continue;
      }
      check_count(made_up_ += node.type.bytes(), kMostMadeUpBytes,
                  "bytes of tensors that shapes are computed from");
      std::vector<Tensor> inputs;
      inputs.reserve(node.inputs.size());
      for (const NodeId input : node.inputs) inputs.push_back(resolved_.at(input));
      const Tensor& result = resolved_[id] = Tensor(node.type);
      reference::evaluate(node.op, node.attributes, inputs, node.type, result.data());
    }
    return resolved_.at(value.id());
  }

  Tensor decide_by(NodeId id) {
    const std::vector<NodeId>& ids = builder_.graph().inputs;
    const auto input =
        static_cast<std::size_t>(std::find(ids.begin(), ids.end(), id) - ids.begin());
    const Feed& feed = feeds_[input];
    const std::string& name = model_.inputs[input].name;
    if (feed.type.count() > kLargestDecider) {
      fail_unsupported(
          "Its output's shape depends on data.",
          fmt::format("the {} values of '{}'", feed.type.count(), name),
          fmt::format("constants, shapes, or inputs of up to {} values", kLargestDecider));
    }
    if (feed.data == nullptr) {
      throw Error({.code = "input.missing",
                   .message = fmt::format("The values of '{}' decide its output's shape.", name),
                   .found = "only a shape",
                   .required = fmt::format("the values of '{}'", name),
                   .remedy = "Give this input's values too."});
    }
    deciders_.push_back({input, Tensor(feed.type, feed.data)});
    return deciders_.back().values;
  }

  const onnx::Model& model_;
  std::span<const Feed> feeds_;
  Builder builder_{reference::evaluate};
  std::vector<Value> values_;  // By slot.
  std::map<NodeId, Tensor> resolved_;
  std::size_t made_up_ = 0;  // The bytes of those.
  std::vector<Decider> deciders_;
  onnx::Context::Resolver resolver_ = [this](Value value) { return resolve(value); };
};

}  // namespace

Specialised specialise(const onnx::Model& model, std::span<const Feed> feeds) {
  return Specialiser(model, feeds).run();
}

Reason at_node(Reason reason, const onnx::Model& model, Origin node, std::span<const Feed> feeds) {
  reason.message = fmt::format("{}: {}", model.nodes[node].label(), reason.message);
  if (!reason.code.starts_with("input.") && reason.code != "limit.exceeded") return reason;
  std::vector<std::string> inputs;
  for (const std::size_t i : inputs_behind(model, node)) {
    inputs.push_back(
        fmt::format("'{}' ({})", model.inputs[i].name, shape_text(feeds[i].type.shape)));
  }
  if (!inputs.empty()) {
    reason.message +=
        fmt::format(" It depends on input{} {}.", inputs.size() > 1 ? "s" : "", join(inputs));
  }
  return reason;
}

}  // namespace stepdown::core
