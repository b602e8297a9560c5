// The GPU plugin that needs no cuDNN.

#include "plugins/cuda/compiler/device.hpp"

#include <stepdown/plugin.hpp>

#include "plugins/cublas/channels_last.hpp"
#include "plugins/cublas/convolution.hpp"

namespace stepdown::cuda {
namespace {

class CublasDevice final : public Device {
 public:
  static void list(const plugin::Probe& probe) { list_gpus(probe, false); }

  CublasDevice(const std::string& token, const plugin::Settings& settings)
      : Device(Token::parse(token), settings),
        is_fast_(settings.precision == STEPDOWN_PRECISION_FAST) {}

  // Its parts are a convolution like any other.
  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    return node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT
               ? plugin::unsupported("a weight's gradient", "its parts")
               : Device::refusal(node);
  }

 private:
  View convolve(Builder& builder, const Node& node, Tail tail) override {
    if (const std::optional<View> result = lower_channels_last(builder, node, tail, is_fast_))
      return *result;
    return lower_convolution(builder, node, tail);
  }

  bool is_fast_;
};

}  // namespace
}  // namespace stepdown::cuda

STEPDOWN_PLUGIN(stepdown::cuda::CublasDevice)
