// Between DLPack's tensors and the core's.
#pragma once

#include <stepdown/stepdown.h>

#include "core/session/device_blocks.hpp"
#include "core/session/inputs.hpp"

namespace stepdown::core::api {

// Borrows the name and the elements. Throws unless the tensor is dense and of a type that we have.
Argument from_dlpack(std::string_view name, const DLManagedTensor& managed);

// That of the output, or the host's if it is null.
DeviceNumber device_of(const DeviceOutput* on_device);

// Shares the elements of `on_device`, or if that is null, the tensor's own. Its deleter frees it.
DLManagedTensor* to_dlpack(const Tensor& tensor, std::shared_ptr<DeviceOutput> on_device);

}  // namespace stepdown::core::api
