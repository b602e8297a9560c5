#include "core/session/host_node.hpp"

#include "core/base/errors.hpp"

namespace stepdown::core {

HostNode::HostNode(const onnx::Node& node, const Bindings& bindings)
    : context_(builder_, node, constants(node, bindings), resolver_) {}

HostNode::HostNode(const onnx::Node& node, std::span<const Tensor> inputs)
    : context_(builder_, node, constants(inputs), resolver_) {}

// The builder folds whatever reads only constants, unless it would be far larger than they are.
Tensor HostNode::load_result(Value value) {
  if (!value.is_constant()) {
    fail_limit("A result is too large.", value.node().type.text(),
               "one near the size of the inputs");
  }
  return value.node().constant->load();
}

std::vector<Value> HostNode::constants(const onnx::Node& node, const Bindings& bindings) {
  std::vector<Value> values;
  values.reserve(node.inputs.size());
  for (const onnx::Slot slot : node.inputs) {
    const bool is_carried = node.op_type == "Loop" && values.size() >= onnx::kFirstCarriedInput;
    const bool is_left_out = slot == onnx::kOmitted || (is_carried && !bindings.holds_tensor(slot));
    values.push_back(is_left_out ? Value() : builder_.constant(bindings.tensor(slot)));
  }
  return values;
}

std::vector<Value> HostNode::constants(std::span<const Tensor> tensors) {
  std::vector<Value> values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) values.push_back(builder_.constant(tensor));
  return values;
}

}  // namespace stepdown::core
