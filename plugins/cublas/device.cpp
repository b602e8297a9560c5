// The GPU plugin that needs no cuDNN.

#include "plugins/cuda/compiler/device.hpp"

#include <stepdown/plugin.hpp>

#include "plugins/cublas/convolution.hpp"

namespace stepdown::cuda {
namespace {

class CublasDevice final : public Device {
 public:
  static void list(const plugin::Probe& probe) { list_gpus(probe, false); }

  CublasDevice(const std::string& token, const plugin::Settings& settings)
      : Device(Token::parse(token), settings) {}

  // Its parts are a convolution like any other.
  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    return node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT
               ? plugin::unsupported("a weight's gradient", "its parts")
               : Device::refusal(node);
  }

 private:
  View convolve(Builder& builder, const Node& node, Tail tail) override {
    return lower_convolution(builder, node, tail);
  }
};

}  // namespace
}  // namespace stepdown::cuda

STEPDOWN_PLUGIN(stepdown::cuda::CublasDevice)
