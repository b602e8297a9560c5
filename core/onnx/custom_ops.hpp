// Ops that the host supplies. No plugin sees one, and none is ever folded: the session performs
// each between two plans (core/session/custom_op_runner.hpp), so the host's code never runs while a
// lock or a device's queue is held.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core::onnx {

// May be called from many threads at once. Failures throw Error.
class CustomOp {
 public:
  // By position. Nothing for one that the node leaves out. Each is aligned to its elements' size.
  using Inputs = std::span<const std::optional<Tensor>>;
  // Gives memory for outputs of these types, or throws if they are no types for the node's outputs.
  using Allocate = std::function<std::vector<Tensor>(const std::vector<TensorType>& types)>;

  virtual ~CustomOp() = default;

  // Returns what it got from `allocate`, filled in.
  [[nodiscard]] virtual std::vector<Tensor> compute(const Node& node, Inputs inputs,
                                                    const Allocate& allocate) const = 0;
};

// A host's op takes the place of a built-in one or a model's function of that name. So a program
// goes on running its own kernel when a later Stepdown gains the op.
//
// Throws `argument.invalid` if the name is empty or taken.
void add_custom_op(CustomOps& ops, std::string domain, std::string name,
                   const std::shared_ptr<const CustomOp>& op);

// If one of `ops` is the node's, makes it so and returns true.
bool link_custom_op(Node& node, const CustomOps& ops);

// For a node that is linked and needed. Throws if it has an attribute that a host can't be given,
// and reads those that are tensors.
void load_custom_attributes(Node& node);

// With their domains, as in "com.acme.Swish".
std::vector<std::string> custom_op_names(const CustomOps& ops);

// A host's op has failed, or broken its contract: `op.failed`.
[[noreturn]] void fail_custom_op(std::string message, std::string found, std::string required = {});

}  // namespace stepdown::core::onnx
