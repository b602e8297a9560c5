// What stands behind stepdown_custom_call.
#pragma once

#include <exception>
#include <list>

#include <stepdown/custom_op.h>

#include "core/onnx/custom_ops.hpp"

namespace stepdown::core::api {

// One of a node's attributes as C data. Borrows it.
class FlatAttribute {
 public:
  explicit FlatAttribute(const onnx::Attribute& attribute);
  FlatAttribute(const FlatAttribute&) = delete;
  FlatAttribute& operator=(const FlatAttribute&) = delete;

  [[nodiscard]] const stepdown_custom_attribute* get() const { return &flat_; }

 private:
  void set_strings(std::span<const std::string> strings);

  stepdown_custom_attribute flat_{};
  std::vector<const char*> strings_;
  std::vector<std::size_t> string_lengths_;
  Tensor tensor_;
  stepdown_tensor flat_tensor_{};
};

}  // namespace stepdown::core::api

// For one node in one run. Both of the host's functions get the same one.
struct stepdown_custom_call {
  using Tensor = stepdown::core::Tensor;

  // Borrows both.
  stepdown_custom_call(const stepdown::core::onnx::Node& called,
                       stepdown::core::onnx::CustomOp::Inputs given);

  // Runs one of the host's functions, and throws if it fails. `role` is "kernel", or the like.
  void invoke(stepdown_custom_function function, void* context, const char* role);
  // Ends the shape function's part.
  void set_outputs(std::vector<Tensor> allocated);

  const stepdown::core::onnx::Node& node;
  stepdown::core::onnx::CustomOp::Inputs inputs;
  std::vector<stepdown_tensor> flat_inputs;
  std::map<std::size_t, Tensor> kept_inputs;  // Copies of borrowed ones, by position.
  std::list<stepdown::core::api::FlatAttribute> attributes;

  std::vector<stepdown::core::TensorType> output_types;
  std::vector<Tensor> outputs;
  std::vector<stepdown_tensor> flat_outputs;

  // No exception may pass through the host's code, so these wait until it has returned.
  std::optional<std::string> failure_message;
  std::exception_ptr pending_error;
};
