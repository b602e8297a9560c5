// The functions of stepdown.h for outputs.

#include "core/api/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/api/dlpack.hpp"
#include "core/api/errors.hpp"

namespace core = stepdown::core;
using core::api::fail_argument;
using core::api::guarded;
using core::api::required;
using core::api::result;

namespace {

const stepdown_outputs::Output& output_at(const stepdown_outputs* outputs, std::size_t index) {
  const std::size_t count = required(outputs, "outputs").all.size();
  if (index >= count) fail_argument(fmt::format("Output {} is past the last of {}.", index, count));
  return outputs->all[index];
}

[[noreturn]] void fail_output(const std::string& name, stepdown::Reason reason) {
  reason.message =
      fmt::format("Output '{}' can't be read from its device. {}", name, reason.message);
  throw stepdown::Error(std::move(reason));
}

}  // namespace

stepdown_outputs::stepdown_outputs(std::vector<core::Tensor> results,
                                   const core::DeviceCall& device_call,
                                   const core::onnx::Model& model,
                                   std::span<const std::size_t> asked) {
  all.reserve(asked.size());
  for (const std::size_t i : asked) {
    if (results[i].type().type == 0) continue;  // A state has taken it.
    add({model.outputs[i].name, std::move(results[i]), device_call.output(i)});
  }
}

stepdown_outputs::stepdown_outputs(const std::vector<std::pair<std::string, core::Tensor>>& named) {
  all.reserve(named.size());
  for (const auto& [name, tensor] : named) add({name, tensor, nullptr});
}

void stepdown_outputs::add(Output output) {
  Output& added = all.emplace_back(std::move(output));
  const core::TensorType& type = added.tensor.type();
  added.flat = {.struct_size = sizeof(stepdown_tensor),
                .name = added.name.c_str(),
                .type = type.type,
                .rank = type.rank(),
                .shape = type.shape.data(),
                .data = added.tensor.data(),
                .bytes = added.on_device ? 0 : type.bytes()};
}

const stepdown_tensor* stepdown_outputs_get(const stepdown_outputs* outputs, size_t index) {
  return outputs != nullptr && index < outputs->all.size() ? &outputs->all[index].flat : nullptr;
}

stepdown_error* stepdown_outputs_device(const stepdown_outputs* outputs, size_t index,
                                        int32_t* device_type, int32_t* device_id) {
  return guarded([&] {
    const core::DeviceNumber device =
        core::api::device_of(output_at(outputs, index).on_device.get());
    required(device_type, "device_type") = device.type;
    required(device_id, "device_id") = device.id;
  });
}

stepdown_error* stepdown_outputs_to_dlpack(const stepdown_outputs* outputs, size_t index,
                                           void* stream, DLManagedTensor** tensor) {
  return guarded([&] {
    auto*& made = result(tensor, "tensor");
    const stepdown_outputs::Output& output = output_at(outputs, index);
    try {
      if (output.on_device) output.on_device->share_with(stream);
    } catch (const core::Failure& failure) {
      fail_output(output.name, failure.reason());
    }
    made = core::api::to_dlpack(output.tensor, output.on_device);
  });
}

stepdown_error* stepdown_outputs_copy_to_host(const stepdown_outputs* outputs, size_t index,
                                              void* data, size_t bytes) {
  return guarded([&] {
    const stepdown_outputs::Output& output = output_at(outputs, index);
    const std::size_t needed = output.tensor.type().bytes();
    if (bytes != needed)
      fail_argument(fmt::format("Output '{}' has {} bytes, not {}.", output.name, needed, bytes));
    if (bytes == 0) return;
    std::byte* to = &required(static_cast<std::byte*>(data), "data");
    if (!output.on_device) {
      std::copy_n(output.tensor.data(), bytes, to);
      return;
    }
    try {
      output.on_device->device().copy(nullptr, STEPDOWN_DEVICE_TO_HOST, to,
                                      output.on_device->address(), bytes);
    } catch (const core::Failure& failure) {
      fail_output(output.name, failure.reason());
    }
  });
}

void stepdown_outputs_free(stepdown_outputs* outputs) {
  const core::os::InCall call;  // Its blocks return to their pool, under a lock.
  delete outputs;
}
