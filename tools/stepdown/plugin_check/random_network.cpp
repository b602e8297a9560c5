// A network grows a step at a time. Each step proposes a node that reads the latest value, and
// keeps it if the device takes it. Some steps join that value with a much earlier one of the same
// shape, and some branch off from an earlier one. So values live long and overlap, as across the
// skip connections of real models, and whoever reuses their memory too soon gets a wrong result.

#include "tools/stepdown/plugin_check/random_network.hpp"

#include <algorithm>

#include "tools/stepdown/plugin_check/sample_builder.hpp"

namespace stepdown::tools::check {
namespace {

class NetworkGrower {
 public:
  NetworkGrower(const core::Device& device, unsigned seed)
      : device_(device), on_images_(seed % 2 == 1), random_(seed), builder_(seed, seed) {
    const Size width = any_width();
    values_.push_back(builder_.input(on_images_ ? Shape{1, width, 6, 5} : Shape{5, width}));
  }

  std::optional<core::Sample> grow(std::size_t depth) {
    constexpr std::size_t kProposalsForEachNode = 30;
    for (std::size_t left = depth * kProposalsForEachNode; left > 0 && values_.size() <= depth;
         --left) {
      const Value proposed = propose();
      if (proposed && is_taken(proposed)) values_.push_back(proposed);
    }
    if (values_.size() == 1) return std::nullopt;
    return builder_.finish(outputs());
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  Size any_width() { return below(2) == 0 ? 8 : 24; }

  bool is_taken(Value value) {
    return !device_.refusal(core::FlatGraph(builder_.graph()).node(value.id()));
  }

  Value propose() {
    const Value latest = values_.back();
    const std::size_t roll = below(10);
    if (roll < 3) return join(latest);
    const Value x = roll == 3 ? values_[below(values_.size())] : latest;
    if (below(2) == 0) return activation(x);
    return on_images_ ? image_layer(x) : row_layer(x);
  }

  // Nothing if no earlier value has its shape.
  Value join(Value x) {
    std::vector<Value> partners;
    for (const Value each : values_) {
      if (each != x && each.shape() == x.shape()) partners.push_back(each);
    }
    if (partners.empty()) return {};
    const Value partner = partners[below(partners.size())];
    constexpr std::array kJoins{STEPDOWN_OP_ADD, STEPDOWN_OP_ADD, STEPDOWN_OP_SUB, STEPDOWN_OP_MAX};
    const core::Op op = kJoins[below(kJoins.size())];
    return below(2) == 0 ? apply(op, x, partner) : apply(op, partner, x);
  }

  Value activation(Value x) {
    constexpr std::array kActivations{STEPDOWN_OP_RELU, STEPDOWN_OP_NEG,   STEPDOWN_OP_TANH,
                                      STEPDOWN_OP_GELU, STEPDOWN_OP_SWISH, STEPDOWN_OP_SIGMOID};
    const Shape per_channel = on_images_ ? Shape{x.shape()[1], 1, 1} : Shape{x.shape()[1]};
    switch (below(6)) {
      case 0: return clip(x, 0, 6);
      case 1: return x + builder_.weight(per_channel);
      case 2: return x * builder_.weight(per_channel, 2);
      default: return apply(kActivations[below(kActivations.size())], x);
    }
  }

  Value image_layer(Value x) {
    const Size channels = x.shape()[1];
    switch (below(6)) {
      case 0: return pooled(STEPDOWN_OP_MAX_POOL, x);
      case 1: return builder_.convolution(x, any_width(), 3);
      case 2:
      case 3: return builder_.convolution(x, channels, 3, channels);
      default: return builder_.convolution(x, any_width(), 1);
    }
  }

  Value row_layer(Value x) {
    switch (below(6)) {
      case 0: return builder_.layer_norm(x);
      case 1: return reversed(x, 0);
      case 2: return builder_.product(x, any_width(), true);
      default: return builder_.product(x, any_width());
    }
  }

  // The ends of all branches. Others are outputs only now and then, since an output never lies in
  // the scratch.
  std::vector<Value> outputs() {
    std::vector<bool> is_read(builder_.graph().nodes.size(), false);
    for (const Value each : values_) {
      for (const core::NodeId operand : each.node().inputs) is_read[operand] = true;
    }
    std::vector<Value> chosen;
    for (const Value each : std::span(values_).subspan(1)) {
      if (!is_read[each.id()] || below(12) == 0) chosen.push_back(each);
    }
    return chosen;
  }

  const core::Device& device_;
  bool on_images_;
  std::mt19937 random_;
  SampleBuilder builder_;
  std::vector<Value> values_;  // The input, and each node that was kept.
};

}  // namespace

std::optional<core::Sample> random_network(const core::Device& device, unsigned seed) {
  return NetworkGrower(device, seed).grow(3 + seed / 3);
}

}  // namespace stepdown::tools::check
