#include "sdk/onnxruntime/values.hpp"

#include <algorithm>
#include <cstring>

#include "sdk/onnxruntime/allocators.hpp"
#include "sdk/onnxruntime/table.hpp"
#include "sdk/onnxruntime/types.hpp"

namespace stepdown::ort {
namespace {

using ElementType = ONNXTensorElementDataType;

// Checks the type and the shape too. ONNX Runtime's code for a negative size depends on the call.
std::size_t tensor_bytes(Type type, const Shape& shape, OrtErrorCode if_negative) {
  std::size_t bytes = type_info(type).bytes;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    fail_not_implemented("Stepdown has no tensors of strings.");
  }
  if (bytes == 0) {
    fail_not_implemented("Stepdown has no tensors of ONNX's element type " + std::to_string(type) +
                         ".");
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    throw Failure(if_negative, "The shape " + shape_text(shape) + " has a negative size.");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      fail_argument("The shape " + shape_text(shape) + " has more bytes than can be addressed.");
    }
  }
  return bytes;
}

// Without its elements.
std::unique_ptr<OrtValue> describe_tensor(const OrtMemoryInfo& memory, const std::int64_t* sizes,
                                          std::size_t rank, ElementType type) {
  require_host_memory(memory);
  const std::span shape = array_of(sizes, rank);
  auto value = std::make_unique<OrtValue>();
  value->type = type;
  value->shape.assign(shape.begin(), shape.end());
  value->memory = memory;
  return value;
}

void borrow_elements(OrtValue& value, void* data, std::size_t room) {
  const std::size_t bytes = tensor_bytes(value.type, value.shape, ORT_INVALID_ARGUMENT);
  if (room < bytes) {
    fail_argument("A tensor of shape " + shape_text(value.shape) + " needs " +
                  std::to_string(bytes) + " bytes, and was given " + std::to_string(room) + ".");
  }
  if (data == nullptr && bytes > 0) fail_argument("The tensor's data is null.");
  value.bytes = {static_cast<std::byte*>(data), bytes};
}

const OrtValue& as_tensor(const OrtValue& value) {
  if (!value.is_tensor()) fail_argument("The value holds no tensor yet.");
  return value;
}

std::byte* element_at(const OrtValue& value, std::span<const std::int64_t> location) {
  bool is_inside = location.size() == value.shape.size();
  std::int64_t index = 0;
  for (std::size_t axis = 0; is_inside && axis < location.size(); ++axis) {
    is_inside = location[axis] >= 0 && location[axis] < value.shape[axis];
    if (is_inside) index = index * value.shape[axis] + location[axis];
  }
  if (!is_inside) {
    fail_argument("The location is not one in a tensor of shape " + shape_text(value.shape) + ".");
  }
  return value.bytes.data() + index * type_info(value.type).bytes;
}

void copy_tensor(const OrtValue& from, const OrtValue& to) {
  if (from.bytes.size() != to.bytes.size()) {
    fail_argument("A tensor of " + std::to_string(from.bytes.size()) +
                  " bytes can't be copied to one of " + std::to_string(to.bytes.size()) + ".");
  }
  if (!from.bytes.empty()) std::memmove(to.bytes.data(), from.bytes.data(), from.bytes.size());
}

void add_tensor_creation(OrtApi& api) {
  implement(api.CreateTensorAsOrtValue, [](OrtAllocator& allocator, const std::int64_t* sizes,
                                           std::size_t rank, ElementType type, OrtValue*& out) {
    auto value = describe_tensor(memory_info_of(allocator), sizes, rank, type);
    const std::size_t bytes = tensor_bytes(value->type, value->shape, ORT_FAIL);
    Allocated<std::byte> block = allocate_bytes(allocator, bytes);
    value->bytes = {block.get(), bytes};
    value->owner = std::shared_ptr<std::byte[]>(std::move(block));
    out = value.release();
  });
  implement(api.CreateTensorWithDataAsOrtValue,
            [](const OrtMemoryInfo& memory, void* data, std::size_t room, const std::int64_t* sizes,
               std::size_t rank, ElementType type, OrtValue*& out) {
              auto value = describe_tensor(memory, sizes, rank, type);
              borrow_elements(*value, data, room);
              out = value.release();
            });
  implement(api.CreateTensorWithDataAndDeleterAsOrtValue,
            [](OrtAllocator& allocator, void* data, std::size_t room, const std::int64_t* sizes,
               std::size_t rank, ElementType type, OrtValue*& out) {
              auto value = describe_tensor(memory_info_of(allocator), sizes, rank, type);
              borrow_elements(*value, data, room);
              // The data is taken over last, since it stays the caller's if anything fails.
              const auto owner = std::make_shared<Allocated<std::byte>>();
              *owner = adopt(allocator, data);
              value->owner = owner;
              out = value.release();
            });
  release_with_delete(api.ReleaseValue);
}

void add_value_types(OrtApi& api) {
  implement(api.HasValue, [](const OrtValue& value, int& out) { out = value.is_tensor() ? 1 : 0; });
  api.IsTensor = api.HasValue;
  implement(api.IsSparseTensor, [](const OrtValue& /*value*/, int& out) { out = 0; });
  implement(api.GetValueType, [](const OrtValue& value, ONNXType& out) {
    out = value.is_tensor() ? ONNX_TYPE_TENSOR : ONNX_TYPE_UNKNOWN;
  });
  implement(api.GetTypeInfo, [](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.is_tensor() ? new OrtTypeInfo{type_and_shape(value.type, value.shape)} : nullptr;
  });
  implement(api.GetTensorTypeAndShape, [](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    out = new OrtTensorTypeAndShapeInfo(type_and_shape(as_tensor(value).type, value.shape));
  });
  implement(
      api.GetTensorElementTypeAndShapeDataReference,
      [](const OrtValue& value, ElementType& type, const std::int64_t*& sizes, std::size_t& rank) {
        type = static_cast<ElementType>(as_tensor(value).type);
        sizes = value.shape.empty() ? nullptr : value.shape.data();
        rank = value.shape.size();
      });
}

void add_tensor_elements(OrtApi& api) {
  implement(api.GetTensorMutableData,
            [](OrtValue& value, void*& out) { out = as_tensor(value).bytes.data(); });
  implement(api.GetTensorData,
            [](const OrtValue& value, const void*& out) { out = as_tensor(value).bytes.data(); });
  implement(api.GetTensorSizeInBytes,
            [](const OrtValue& value, std::size_t& out) { out = as_tensor(value).bytes.size(); });
  implement(api.GetTensorMemoryInfo, [](const OrtValue& value, const OrtMemoryInfo*& out) {
    out = &as_tensor(value).memory;
  });
  implement(api.TensorAt,
            [](OrtValue& value, const std::int64_t* location, std::size_t rank, void*& out) {
              out = element_at(as_tensor(value), array_of(location, rank));
            });
  implement(api.CopyTensors,
            [](const OrtEnv* /*env*/, const OrtValue* const* sources, OrtValue* const* destinations,
               OrtSyncStream* /*stream*/, std::size_t count) {
              const std::span from = array_of(sources, count);
              const std::span to = array_of(destinations, count);
              for (std::size_t i = 0; i < count; ++i) {
                copy_tensor(as_tensor(required(from[i])), as_tensor(required(to[i])));
              }
            });
}

}  // namespace

void add_values(OrtApi& api) {
  add_tensor_creation(api);
  add_value_types(api);
  add_tensor_elements(api);
}

}  // namespace stepdown::ort
