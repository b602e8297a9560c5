#include "core/api/dlpack.hpp"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "core/api/errors.hpp"

namespace stepdown::core::api {
namespace {

constexpr std::uint8_t kDlpackBool = 6;  // DLPack's header names it only from version 0.8.

DLDataType dlpack_type_of(const TypeInfo& info) {
  std::uint8_t code = kDlpackBool;
  if (info.kind == 'i') code = kDLInt;
  if (info.kind == 'u') code = kDLUInt;
  if (info.kind == 'f') code = info.type == STEPDOWN_BFLOAT16 ? kDLBfloat : kDLFloat;
  return {.code = code, .bits = static_cast<std::uint8_t>(8 * info.bytes), .lanes = 1};
}

std::string label_of(std::string_view name) {
  return name.empty() ? "The input" : fmt::format("Input '{}'", name);
}

Type element_type_of(std::string_view name, DLDataType given) {
  for (const TypeInfo& info : kTypes) {
    const DLDataType known = dlpack_type_of(info);
    if (given.code == known.code && given.bits == known.bits && given.lanes == 1) return info.type;
  }
  throw Error({.code = "input.type",
               .message = label_of(name) + " has a type that Stepdown doesn't take.",
               .found = fmt::format("DLPack's type code {}, with {} bits in {} lanes", given.code,
                                    given.bits, given.lanes),
               .required = "bool, an integer, float16, bfloat16, float32 or float64",
               .remedy = "Convert it to the type of the model's input."});
}

// In elements, as DLPack has them.
Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  return strides;
}

// The stride of an axis of size 1 is never used, and nor is any of an empty tensor.
void check_is_dense(std::string_view name, const Shape& shape, const std::int64_t* strides) {
  if (strides == nullptr || element_count(shape) == 0) return;
  const Shape dense = row_major_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == dense[axis]) continue;
    throw Error(
        {.code = "input.layout",
         .message = label_of(name) + " is not dense and row-major.",
         .found = fmt::format("strides ({}) for {}",
                              fmt::join(strides, strides + shape.size(), ", "), shape_text(shape)),
         .required = fmt::format("strides ({})", fmt::join(dense, ", ")),
         .remedy = "Give a contiguous copy, as PyTorch's `tensor.contiguous()` makes."});
  }
}

// Nothing for memory that the host can read.
std::optional<DeviceNumber> device_number_of(const DLDevice& device) {
  std::int32_t type = 0;  // A later version's may be outside the enum.
  std::memcpy(&type, &device.device_type, sizeof type);
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return std::nullopt;
  return DeviceNumber{type == kDLCUDAManaged ? kDLCUDA : type, device.device_id};
}

// What a DLManagedTensor of ours points into.
struct SharedOutput {
  Tensor on_host;
  std::shared_ptr<DeviceOutput> on_device;
  Shape shape;
  Shape strides;
  DLManagedTensor managed{};
};

void delete_shared_output(DLManagedTensor* managed) {
  const os::InCall call;
  delete static_cast<SharedOutput*>(managed->manager_ctx);
}

}  // namespace

Argument from_dlpack(std::string_view name, const DLManagedTensor& managed) {
  const DLTensor& tensor = managed.dl_tensor;
  if (tensor.ndim < 0 || tensor.ndim > 64) fail_argument("An input's rank is not a rank.");
  if (tensor.ndim > 0) required(tensor.shape, "shape");
  TensorType type{element_type_of(name, tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim}};
  check_size(type.shape);
  check_is_dense(name, type.shape, tensor.strides);
  const auto* data = static_cast<const std::byte*>(tensor.data);
  const std::size_t bytes = type.bytes();
  return {.name = name,
          .feed = {std::move(type), data != nullptr ? data + tensor.byte_offset : nullptr},
          .bytes = bytes,
          .device = device_number_of(tensor.device)};
}

DeviceNumber device_of(const DeviceOutput* on_device) {
  return on_device != nullptr ? on_device->device().number() : DeviceNumber{kDLCPU, 0};
}

DLManagedTensor* to_dlpack(const Tensor& tensor, std::shared_ptr<DeviceOutput> on_device) {
  const TensorType& type = tensor.type();
  const DeviceNumber device = device_of(on_device.get());
  std::byte* data = on_device ? on_device->address() : tensor.data();
  auto* shared =
      new SharedOutput{tensor, std::move(on_device), type.shape, row_major_strides(type.shape)};
  shared->managed = {.dl_tensor = {.data = data,
                                   .device = {static_cast<DLDeviceType>(device.type), device.id},
                                   .ndim = static_cast<int>(type.rank()),
                                   .dtype = dlpack_type_of(type_info(type.type)),
                                   .shape = shared->shape.data(),
                                   .strides = shared->strides.data(),
                                   .byte_offset = 0},
                     .manager_ctx = shared,
                     .deleter = delete_shared_output};
  return &shared->managed;
}

}  // namespace stepdown::core::api
