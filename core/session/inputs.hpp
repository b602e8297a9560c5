// Checking what a caller gives against what the model declares.
#pragma once

#include "core/plan/specialise.hpp"
#include "core/plugin/attachment.hpp"

namespace stepdown::core {

struct Argument {
  std::string_view name;  // May be empty for a model's only input.
  Feed feed;
  std::size_t bytes;                     // Of feed.data.
  std::optional<DeviceNumber> device{};  // If feed.data is an address on a device.
};

enum class Purpose { kRun, kPrepare };

struct BoundInputs {
  std::vector<Feed> feeds;     // In the order of Model::feedable.
  std::vector<Tensor> copies;  // Of data that wasn't aligned.
  // By position. Their feeds have only a type, until a DeviceCall binds them.
  std::map<std::size_t, const Argument*> on_device{};
};

// Throws unless the port takes a tensor of this type.
void check_feed(const onnx::Port& port, const TensorType& given);

// Those that weren't given have no type. See bind_inputs.
BoundInputs bind_given_inputs(const onnx::Model& model, std::span<const Argument> arguments,
                              Purpose purpose);
// With a selection, only the inputs that it needs count.
void check_none_missing(const onnx::Model& model, std::span<const Feed> feeds, Purpose purpose,
                        const onnx::Selection* selection = nullptr);

// To prepare, data and types may be absent, and so may whole inputs of fixed shape.
BoundInputs bind_inputs(const onnx::Model& model, std::span<const Argument> arguments,
                        Purpose purpose);

}  // namespace stepdown::core
