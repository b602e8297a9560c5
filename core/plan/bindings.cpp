#include "core/plan/bindings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/errors.hpp"
#include "core/base/reason_codes.hpp"
#include "core/base/text.hpp"
#include "core/plan/device_input.hpp"

namespace stepdown::core {

const std::byte* Feed::host_data() const {
  return on_device != nullptr ? on_device->host_data() : data;
}

Bindings::Bindings(const onnx::Model& model, std::span<const Feed> inputs,
                   const onnx::Selection* selection)
    : model_(model), inputs_(inputs), selection_(selection) {
  if (selection != nullptr) variant_.outputs = selection->outputs;
  for (std::size_t i = model.inputs.size(); i < inputs.size(); ++i) {
    if (inputs[i].is_given()) variant_.overridden.push_back(i);
  }
}

void Bindings::bind(onnx::Slot slot, HostValue value) {
  if (slot == onnx::kOmitted) return;
  Feed feed;
  if (const Tensor* tensor = std::get_if<Tensor>(&value)) feed = {tensor->type(), tensor->data()};
  bound_[slot] = {std::move(feed), std::move(value)};
}

void Bindings::bind(onnx::Slot slot, ConstantPtr constant) {
  bound_[slot] = {.constant = std::move(constant)};
}

void Bindings::bind_draw(std::int64_t count, std::int64_t nonce) {
  if (model_.draw != onnx::kOmitted)
    bind(model_.draw, Tensor::of({STEPDOWN_UINT64, {2}}, Shape{count, count ^ nonce}));
}

void Bindings::advance(std::size_t position) {
  std::erase_if(bound_,
                [&](const auto& each) { return model_.uses[each.first].last_reader < position; });
}

const Feed* Bindings::callers_feed(onnx::Slot slot) const {
  const std::size_t position = model_.uses[slot].input;
  return position < inputs_.size() && inputs_[position].is_given() ? &inputs_[position] : nullptr;
}

const Feed* Bindings::feed(onnx::Slot slot) const {
  if (slot >= buffer_slot(0)) {
    const std::size_t pair = (slot - buffer_slot(0)) / 2;
    if (pair >= caches_.size() || !caches_[pair].buffer.is_given()) return nullptr;
    return slot == buffer_slot(pair) ? &caches_[pair].buffer : &caches_[pair].lengths;
  }
  if (const Feed* given = callers_feed(slot)) return given;
  const auto found = bound_.find(slot);
  return found != bound_.end() && found->second.feed.is_given() ? &found->second.feed : nullptr;
}

ConstantPtr Bindings::constant(onnx::Slot slot) const {
  if (callers_feed(slot) != nullptr) return nullptr;
  const auto found = bound_.find(slot);
  return found != bound_.end() ? found->second.constant : model_.uses[slot].weight;
}

HostValue Bindings::value(onnx::Slot slot) const {
  if (const ConstantPtr known = constant(slot)) return known->load();
  if (const auto found = bound_.find(slot); found != bound_.end()) return found->second.value;
  const Feed* input = feed(slot);
  if (input == nullptr)
    fail_invalid(fmt::format("Tensor '{}' is read where it isn't defined.", model_.names[slot]));
  return Tensor::borrowing(input->type, const_cast<std::byte*>(input->host_data()));
}

bool Bindings::holds_tensor(onnx::Slot slot) const {
  const auto found = bound_.find(slot);
  return found == bound_.end() || std::holds_alternative<Tensor>(found->second.value);
}

Tensor Bindings::tensor(onnx::Slot slot) const {
  if (holds_tensor(slot)) return std::get<Tensor>(value(slot));
  const bool is_absent = std::holds_alternative<Absent>(value(slot));
  const std::string found = is_absent ? "an optional that holds nothing" : "a sequence";
  const std::string& name = model_.names[slot];
  if (model_.uses[slot].last_reader == model_.nodes.size())
    fail_unsupported(fmt::format("Output '{}' is not a tensor.", name), found, "a tensor");
  fail_invalid(fmt::format("'{}' is read as a tensor.", name), found, "a tensor");
}

const Sequence& Bindings::sequence(onnx::Slot slot) const {
  const auto found = bound_.find(slot);
  if (found == bound_.end() || !std::holds_alternative<Sequence>(found->second.value))
    fail_invalid(fmt::format("'{}' is read as a sequence, but is none.", model_.names[slot]));
  return std::get<Sequence>(found->second.value);
}

namespace {

// By slot, whether the node reads it or something that was computed from it.
std::vector<bool> slots_behind(const onnx::Model& model, std::size_t node) {
  std::vector<bool> behind(model.names.size(), false);
  for (std::size_t i = node + 1; i-- > 0;) {
    const onnx::Node& each = model.nodes[i];
    const auto is_behind = [&](onnx::Slot slot) { return slot != onnx::kOmitted && behind[slot]; };
    if (i != node && std::none_of(each.outputs.begin(), each.outputs.end(), is_behind)) continue;
    for (const onnx::Slot slot : each.inputs) {
      if (slot != onnx::kOmitted) behind[slot] = true;
    }
  }
  return behind;
}

// The last before the node that it depends on, or null.
const onnx::Node* custom_op_behind(const onnx::Model& model, std::size_t node) {
  if (model.custom_ops.empty()) return nullptr;
  const std::vector<bool> behind = slots_behind(model, node);
  const auto is_behind = [&](onnx::Slot slot) { return slot != onnx::kOmitted && behind[slot]; };
  for (std::size_t i = node; i-- > 0;) {
    const onnx::Node& each = model.nodes[i];
    if (each.custom_op != nullptr && std::ranges::any_of(each.outputs, is_behind)) return &each;
  }
  return nullptr;
}

}  // namespace

std::vector<std::size_t> inputs_behind(const onnx::Model& model, std::size_t node) {
  const std::vector<bool> behind = slots_behind(model, node);
  std::vector<std::size_t> inputs;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    if (behind[model.inputs[i].slot]) inputs.push_back(i);
  }
  return inputs;
}

Reason at_node(Reason reason, const Bindings& bindings, std::size_t node) {
  const onnx::Model& model = bindings.model();
  reason.message = fmt::format("{}: {}", model.nodes[node].label(), reason.message);
  const bool operands_misfit = reason.code == "model.invalid" || reason.code == "input.shape";
  if (const onnx::Node* custom = operands_misfit ? custom_op_behind(model, node) : nullptr) {
    reason.remedy = fmt::format(
        "Check the types and shapes that the custom op {} gives at node '{}'. If they are right: "
        "{}",
        custom->op_type, custom->name, reason.remedy);
  }
  if (policy_for(reason.code).fault != Fault::kInputs) return reason;
  std::vector<std::string> inputs;
  for (const std::size_t i : inputs_behind(model, node)) {
    inputs.push_back(fmt::format("'{}' ({})", model.inputs[i].name,
                                 shape_text(bindings.inputs()[i].type.shape)));
  }
  if (!inputs.empty()) {
    reason.message +=
        fmt::format(" It depends on input{} {}.", inputs.size() > 1 ? "s" : "", join(inputs));
  }
  return reason;
}

}  // namespace stepdown::core
