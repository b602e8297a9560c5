// All that running a model on one set of input shapes takes.
#pragma once

#include "core/plan/schedule.hpp"
#include "core/plan/specialise.hpp"

namespace stepdown::core {

struct PlacedNode {
  std::vector<Origin> origins;
  Assignment assignment;
};

// Work that went to a later backend because an earlier one failed at it.
struct StepDown {
  std::string from;
  std::string to;
  Reason reason;
};

// Never changed once made, so that any number of threads can run it.
struct Plan {
  std::vector<TensorType> inputs;
  std::vector<Decider> deciders;
  std::vector<TensorType> outputs;
  std::vector<PlacedNode> nodes;  // By NodeId.
  std::vector<Program> programs;  // By part.
  std::vector<const Device*> devices;
  Schedule schedule;
  std::vector<StepDown> step_downs;

  [[nodiscard]] bool fits(std::span<const Feed> feeds) const;
};

// Specialises, places and compiles. What a backend refuses to compile goes to the next.
Plan make_plan(const onnx::Model& model, std::span<const Feed> feeds, Chain& chain);

}  // namespace stepdown::core
