// What stands behind the results of a run.
#pragma once

#include <stepdown/stepdown.h>

#include "core/session/device_call.hpp"

struct stepdown_outputs {
  struct Output {
    std::string name;
    stepdown::core::Tensor tensor;  // Without data if it lies on a device.
    std::shared_ptr<stepdown::core::DeviceOutput> on_device;
    stepdown_tensor flat{};
  };

  // Takes the results at the positions that were `asked` for.
  stepdown_outputs(std::vector<stepdown::core::Tensor> results,
                   const stepdown::core::DeviceCall& device_call,
                   const stepdown::core::onnx::Model& model, std::span<const std::size_t> asked);
  // Tensors in the host's memory, with their names.
  explicit stepdown_outputs(
      const std::vector<std::pair<std::string, stepdown::core::Tensor>>& named);

  std::vector<Output> all;

 private:
  // `all` must have room for it: each one's `flat` points into itself.
  void add(Output output);
};
