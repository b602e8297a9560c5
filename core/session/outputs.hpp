// Where a run's results go.
#pragma once

#include "core/plan/specialise.hpp"

namespace stepdown::core {

// Memory of the caller's, for one output.
struct Destination {
  std::string_view name;  // May be empty for a model's only output.
  std::span<std::byte> memory;
};

// The positions of the outputs that a call asks for, in its order. No names stand for all.
std::vector<std::size_t> outputs_named(const onnx::Model& model,
                                       std::span<const std::string_view> names);

// The position of the output that a destination of this name is for. Throws if there is none.
std::size_t output_for_destination(const onnx::Model& model, std::string_view name);

// A tensor for each output: in its destination if it has one, else new.
std::vector<Tensor> make_outputs(const onnx::Model& model, const std::vector<TensorType>& types,
                                 std::span<const Destination> destinations,
                                 std::span<const Feed> inputs);

}  // namespace stepdown::core
