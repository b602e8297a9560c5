#include "core/session/custom_op_runner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/onnx/custom_ops.hpp"

namespace stepdown::core {
namespace {

void check_custom_output(const onnx::Model& model, onnx::Slot slot, std::size_t index,
                         const TensorType& type) {
  const auto fail = [&](std::string_view what, std::string found, std::string required) {
    onnx::fail_custom_op(fmt::format("Its shape function gave output {} {}.", index, what),
                         std::move(found), std::move(required));
  };
  if (type_info(type.type).bytes == 0)
    fail("no type that Stepdown has", onnx::type_name(type.type), "a type of stepdown/types.h");
  try {
    check_size(type.shape);
  } catch (const Error& error) {
    fail("an impossible shape", error.reason().found, error.reason().required);
  }
  const auto declared = std::ranges::find(model.outputs, slot, &onnx::Port::slot);
  if (declared != model.outputs.end() && declared->type != 0 && declared->type != type.type) {
    fail("another type than the model declares", onnx::type_name(type.type),
         onnx::type_name(declared->type));
  }
}

// They start as zeros, so that a kernel that skips an element shows nothing of the process's heap.
std::vector<Tensor> allocate_custom_outputs(const onnx::Model& model, const onnx::Node& node,
                                            const std::vector<TensorType>& types) {
  if (types.size() != node.outputs.size()) {
    onnx::fail_custom_op("Its shape function gave the wrong number of outputs.",
                         std::to_string(types.size()),
                         fmt::format("{}, as the node has", node.outputs.size()));
  }
  for (std::size_t i = 0; i < types.size(); ++i)
    check_custom_output(model, node.outputs[i], i, types[i]);
  std::vector<Tensor> outputs;
  outputs.reserve(types.size());
  for (const TensorType& type : types)
    std::fill_n(outputs.emplace_back(type).data(), type.bytes(), std::byte{0});
  return outputs;
}

}  // namespace

void CustomOpRunner::perform(std::size_t position, Bindings& bindings) try {
  const onnx::Model& model = bindings.model();
  const onnx::Node& node = model.nodes[position];
  std::vector<std::optional<Tensor>> inputs;
  inputs.reserve(node.inputs.size());
  for (const onnx::Slot slot : node.inputs) inputs.push_back(input_at(slot, bindings));

  const auto allocate = [&](const std::vector<TensorType>& types) {
    return allocate_custom_outputs(model, node, types);
  };
  const Time began = os::Clock::now();
  std::vector<Tensor> outputs = node.custom_op->compute(node, inputs, allocate);
  if (trace_.is_on()) {
    trace_.add({{.category = "kernel",
                 .name = node.op_type + " " + node.name,
                 .start = began,
                 .end = os::Clock::now(),
                 .backend = "host",
                 .detail = "custom op"}});
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    bindings.bind(node.outputs[i], std::move(outputs[i]));
} catch (const Error& error) {
  throw Error(at_node(error.reason(), bindings, position));
}

std::optional<Tensor> CustomOpRunner::input_at(onnx::Slot slot, const Bindings& bindings) {
  if (slot == onnx::kOmitted) return std::nullopt;
  if (const ConstantPtr constant = bindings.constant(slot)) return loaded(slot, *constant);
  const Tensor tensor = bindings.tensor(slot);
  // A caller's own input may lie at any address.
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  const bool is_aligned = address % type_info(tensor.type().type).bytes == 0;
  return is_aligned ? tensor : Tensor(tensor.type(), tensor.data());
}

Tensor CustomOpRunner::loaded(onnx::Slot slot, const Constant& constant) {
  std::unique_lock lock(mutex_);
  const auto known = constants_.find(slot);
  if (known != constants_.end() && known->second.id == constant.id() &&
      known->second.contents.type() == constant.type())
    return known->second.contents;
  lock.unlock();
  LoadedConstant fresh{constant.id(), constant.load()};
  lock.lock();
  return constants_.insert_or_assign(slot, std::move(fresh)).first->second.contents;
}

}  // namespace stepdown::core
