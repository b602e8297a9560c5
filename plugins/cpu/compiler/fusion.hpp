// Which nodes become one step, and whose kernel that is.
#pragma once

#include "plugins/cpu/kernels/kernels.hpp"
#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

// softmax(scale * queries x keys + mask) x values
struct Attention {
  const plugin::Value* queries;
  const plugin::Value* keys;
  bool keys_by_rows;  // [tokens, depth], as the values are.
  const plugin::Value* values = nullptr;
  const plugin::Value* mask = nullptr;
  float scale = 1;
  bool zeroes_nans = false;  // Among the weights, where a query may see nothing.
};

// A node, and those that follow it in the same kernel: activation(head + bias + residual).
struct Group {
  const plugin::Node* head;
  const plugin::Value* bias = nullptr;
  const plugin::Value* residual = nullptr;
  std::optional<Activation> activation{};
  std::vector<const plugin::Node*> nodes{};  // The head too.
  // The pointwise convolution that only this depthwise one reads. Its nodes are among these.
  std::shared_ptr<Group> expansion{};
  std::optional<Attention> attention{};

  [[nodiscard]] const plugin::Value& result() const { return nodes.back()->output; }
};

// A matrix product with a constant matrix on the right.
bool is_dense_layer(const plugin::Node& node);

// What our own kernels take: those layers, and float32 convolutions over one
// or two axes that have one group, or one for each channel.
bool has_own_kernel(const plugin::Node& node);
bool is_depthwise(const plugin::Node& node);
std::optional<vector::Function> own_function(const std::optional<Activation>& activation);

bool multiplies(const plugin::Node& node);  // A matrix product or a convolution.
// About how many arithmetic steps it takes.
double work_of(const plugin::Node& node);

// Whether enough of the arithmetic is left to oneDNN that it needs the threads.
bool leans_on_library(const plugin::Subgraph& subgraph);

// Every node once, in an order in which the groups can run.
std::vector<Group> fuse(const plugin::Subgraph& subgraph, bool with_own_kernels);

}  // namespace stepdown::onednn
