#include "core/plan/device_input.hpp"

#include <fmt/format.h>

namespace stepdown::core {

Error input_error(std::string_view name, const Failure& failure) {
  Reason reason = failure.reason();
  if (failure.status() == STEPDOWN_BAD_INPUT) {
    reason.message = fmt::format("Input '{}': {}", name, reason.message);
  } else {
    reason.message =
        fmt::format("Input '{}' can't be read from its device. {}", name, reason.message);
    reason.remedy = "Give it in the host's memory, which needs no device. " + reason.remedy;
  }
  return Error(std::move(reason));
}

DeviceInput::DeviceInput(std::string_view name, TensorType type, const std::byte* address,
                         const Attachment& device, void* stream)
    : name_(name),
      type_(std::move(type)),
      address_(type_.bytes() > 0 ? address : nullptr),
      device_(device),
      stream_(stream) {
  try {
    if (address_ != nullptr) device.check_memory(address_, type_.bytes());
  } catch (const Failure& failure) {
    throw input_error(name, failure);
  }
}

const std::byte* DeviceInput::host_data() const {
  if (!on_host_) {
    Tensor downloaded(type_);
    copy(STEPDOWN_DEVICE_TO_HOST, downloaded.data());
    on_host_ = std::move(downloaded);
  }
  return on_host_->data();
}

void DeviceInput::copy_within_device(std::byte* to) const { copy(STEPDOWN_DEVICE_TO_DEVICE, to); }

void DeviceInput::copy(stepdown_direction direction, std::byte* to) const try {
  device_.copy(stream_, direction, to, address_, type_.bytes());
} catch (const Failure& failure) {
  throw input_error(name_, failure);
}

}  // namespace stepdown::core
