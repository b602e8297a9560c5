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

 private:
  View convolve(Builder& builder, const Node& node, Tail tail) override {
    return lower_convolution(builder, node, tail);
  }
};

}  // namespace
}  // namespace stepdown::cuda

STEPDOWN_PLUGIN(stepdown::cuda::CublasDevice)
