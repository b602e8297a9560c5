// Which nodes become one primitive.
#pragma once

#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

// A node, and those that follow it in the same kernel: activation(head + bias + residual).
struct Group {
  const plugin::Node* head;
  const plugin::Value* bias = nullptr;
  const plugin::Value* residual = nullptr;
  std::optional<Activation> activation{};
  std::vector<const plugin::Node*> nodes{};  // The head too.

  [[nodiscard]] const plugin::Value& result() const { return nodes.back()->output; }
};

// A matrix product with a constant matrix on the right.
bool is_dense_layer(const plugin::Node& node);

// Every node once, in an order in which the groups can run.
std::vector<Group> fuse(const plugin::Subgraph& subgraph);

}  // namespace stepdown::onednn
