// A node that the session performs itself, with the values of all its inputs.
#pragma once

#include "core/onnx/operators.hpp"
#include "core/plan/bindings.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {

class HostNode {
 public:
  // What a Loop carries is empty in the context if it is no tensor.
  HostNode(const onnx::Node& node, const Bindings& bindings);
  // With these in place of its inputs.
  HostNode(const onnx::Node& node, std::span<const Tensor> inputs);

  [[nodiscard]] const onnx::Context& context() const { return context_; }

 private:
  static Tensor load_result(Value value);
  std::vector<Value> constants(const onnx::Node& node, const Bindings& bindings);
  std::vector<Value> constants(std::span<const Tensor> tensors);

  Builder builder_{reference::evaluate};
  onnx::Context::Resolver resolver_ = load_result;
  onnx::Context context_;
};

}  // namespace stepdown::core
