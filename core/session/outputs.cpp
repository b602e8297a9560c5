#include "core/session/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/base/text.hpp"

namespace stepdown::core {
namespace {

[[noreturn]] void fail_buffer(std::string_view name, std::string_view problem, std::string found,
                              std::string required) {
  throw Error({"argument.invalid", fmt::format("The buffer for output '{}' {}.", name, problem),
               std::move(found), std::move(required),
               "Correct the buffer, or leave it out to get a new one."});
}

bool overlap(const std::byte* a, std::size_t a_bytes, const std::byte* b, std::size_t b_bytes) {
  return a_bytes != 0 && b_bytes != 0 && std::less()(a, b + b_bytes) && std::less()(b, a + a_bytes);
}

[[noreturn]] void fail_unknown_output(const onnx::Model& model, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(model.outputs.size());
  for (const onnx::Port& port : model.outputs) names.push_back(port.name);
  throw Error({.code = "argument.invalid",
               .message = fmt::format("The model has no output '{}'.", name),
               .found = fmt::format("'{}'", name),
               .required = "one of " + quoted(names),
               .remedy = suggestion(name, names, "Name each output as the model does.")});
}

}  // namespace

std::vector<std::size_t> outputs_named(const onnx::Model& model,
                                       std::span<const std::string_view> names) {
  std::vector<std::size_t> positions(names.empty() ? model.outputs.size() : 0);
  std::iota(positions.begin(), positions.end(), 0);
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(model.outputs, name, &onnx::Port::name);
    if (found == model.outputs.end()) fail_unknown_output(model, name);
    const auto position = static_cast<std::size_t>(found - model.outputs.begin());
    if (std::ranges::count(positions, position) > 0) {
      throw Error({.code = "argument.invalid",
                   .message = fmt::format("Output '{}' is asked for twice.", name),
                   .remedy = "Name each output once."});
    }
    positions.push_back(position);
  }
  return positions;
}

std::size_t output_for_destination(const onnx::Model& model, std::string_view name) {
  std::vector<std::string> names;
  for (const onnx::Port& port : model.outputs) {
    if (port.name == name || (name.empty() && model.outputs.size() == 1)) return names.size();
    names.push_back(port.name);
  }
  fail_buffer(name, "is for no output of this model", "", "one of " + quoted(names));
}

std::vector<Tensor> make_outputs(const onnx::Model& model, const std::vector<TensorType>& types,
                                 std::span<const Destination> destinations,
                                 std::span<const Feed> inputs) {
  std::vector<Tensor> outputs(types.size());
  std::vector<Feed> taken;
  if (!destinations.empty()) taken.assign(inputs.begin(), inputs.end());
  for (const auto& [given, memory] : destinations) {
    const std::size_t index = output_for_destination(model, given);
    const std::string& name = model.outputs[index].name;
    const TensorType& type = types[index];
    if (outputs[index].type().type != 0) fail_buffer(name, "is given twice", "", "");
    if (memory.size() < type.bytes()) {
      fail_buffer(name, "is too small", fmt::format("{} bytes", memory.size()),
                  fmt::format("{} bytes for {}", type.bytes(), type.text()));
    }
    if (const std::size_t width = type_info(type.type).bytes;
        reinterpret_cast<std::uintptr_t>(memory.data()) % width != 0) {
      fail_buffer(name, "is not aligned", "",
                  fmt::format("an address that is a multiple of {}", width));
    }
    // After a failure, the next backend reads the inputs again.
    for (const Feed& other : taken) {
      if (overlap(memory.data(), type.bytes(), other.data, other.type.bytes())) {
        fail_buffer(name, "overlaps an input or another output", "", "memory of its own");
      }
    }
    taken.push_back({type, memory.data()});
    outputs[index] = Tensor::borrowing(type, memory.data());
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (outputs[i].type().type == 0) outputs[i] = Tensor(types[i]);
  }
  return outputs;
}

}  // namespace stepdown::core
