// Which nodes become one step.
#pragma once

#include <memory>

#include "plugins/cpu/compiler/nodes.hpp"

namespace stepdown::cpu {

// A node, and those that follow it in the same kernel:
// activation(head + bias + residual) * scale + shift. Parts that are absent are null.
struct Group {
  const plugin::Node* head;
  const plugin::Value* bias = nullptr;      // A convolution's own third input, too.
  const plugin::Value* residual = nullptr;  // After a MUL, it may broadcast.
  const plugin::Node* activation = nullptr;
  float scale = 1;
  float shift = 0;
  std::vector<const plugin::Node*> nodes{};  // The head too.
  // The pointwise convolution that only this depthwise one reads. Its nodes are among these.
  std::shared_ptr<Group> expansion{};

  [[nodiscard]] const plugin::Value& result() const { return nodes.back()->output; }
};

// What a plugin's kernels can take in.
struct FusionRules {
  // Whether the vector kernels finish this layer. Null if they aren't in use.
  bool (*is_vector_layer)(const plugin::Node& layer) = nullptr;
  // Whether a library's kernels do the other convolutions and dense layers.
  bool has_library = false;
};

// Every node once, in an order in which the groups can run.
std::vector<Group> fuse(const plugin::Subgraph& subgraph, const FusionRules& rules);

}  // namespace stepdown::cpu
