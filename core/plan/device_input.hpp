// An input that the caller keeps on a device.
#pragma once

#include "core/graph/tensor.hpp"
#include "core/plugin/attachment.hpp"

namespace stepdown::core {

// What the caller is told when the device that holds an input has failed, or has refused it. It is
// an Error and no Failure, since no other backend could do better.
Error input_error(std::string_view name, const Failure& failure);

// For one call, on one thread. It borrows all its arguments, and never writes the tensor.
class DeviceInput {
 public:
  // Throws Error unless all of the tensor lies on that device.
  DeviceInput(std::string_view name, TensorType type, const std::byte* address,
              const Attachment& device, void* stream);

  [[nodiscard]] std::string_view name() const { return name_; }
  // On the device. Null if the tensor is empty.
  [[nodiscard]] const std::byte* address() const { return address_; }

  // These two wait for the caller's stream, and throw Error. The first copies only once.
  [[nodiscard]] const std::byte* host_data() const;
  void copy_within_device(std::byte* to) const;

 private:
  void copy(stepdown_direction direction, std::byte* to) const;

  std::string_view name_;
  TensorType type_;
  const std::byte* address_;
  const Attachment& device_;
  void* stream_;
  mutable std::optional<Tensor> on_host_;
};

}  // namespace stepdown::core
