// Looking into protobuf messages, and editing them, without a schema.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stepdown::core::onnx {

// Each occurrence of a field that holds text or a message, as views of `message`.
inline std::vector<std::string_view> fields_of(std::string_view message, std::uint32_t number) {
  std::vector<std::string_view> found;
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next(number, protozero::pbf_wire_type::length_delimited)) {
    const protozero::data_view contents = reader.get_view();
    found.emplace_back(contents.data(), contents.size());
  }
  return found;
}

// The last, which is the one that counts in protobuf. Empty if there is none.
inline std::string_view field_of(std::string_view message, std::uint32_t number) {
  const std::vector<std::string_view> found = fields_of(message, number);
  return found.empty() ? std::string_view() : found.back();
}

// 0 if there is none.
inline std::int64_t integer_of(std::string_view message, std::uint32_t number) {
  std::int64_t found = 0;
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next(number, protozero::pbf_wire_type::varint)) found = reader.get_int64();
  return found;
}

inline void append_field(std::string& message, std::uint32_t number, std::string_view contents) {
  protozero::pbf_writer(message).add_bytes(number, contents.data(), contents.size());
}

// What to put in place of a field. Nothing drops it.
using Replacement = std::optional<std::string>;

// Replaces each field that holds text or a message by `edit(number, contents)`.
template <class Edit>
std::string edited(std::string_view message, const Edit& edit) {
  std::string result;
  protozero::pbf_reader reader(message.data(), message.size());
  const auto position = [&] { return message.data() + message.size() - reader.length(); };
  for (const char* start = position(); reader.next(); start = position()) {
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
      reader.skip();
      result.append(start, position());
      continue;
    }
    const std::uint32_t number = reader.tag();
    const protozero::data_view contents = reader.get_view();
    const Replacement kept = edit(number, std::string_view(contents.data(), contents.size()));
    if (kept) append_field(result, number, *kept);
  }
  return result;
}

// The numbers of onnx.proto's fields.
struct ModelField {
  enum : std::uint32_t { kIrVersion = 1, kGraph = 7, kFunction = 25 };
};
struct GraphField {
  enum : std::uint32_t {
    kNode = 1,
    kInitializer = 5,
    kInput = 11,
    kOutput = 12,
    kValueInfo = 13,
    kSparseInitializer = 15,
    kMetadata = 16,
  };
};
struct FunctionField {
  enum : std::uint32_t { kOutput = 5, kNode = 7 };
};
struct NodeField {
  enum : std::uint32_t {
    kInput = 1,
    kOutput = 2,
    kOpType = 4,
    kAttribute = 5,
    kDomain = 7,
    kMetadata = 9,
  };
};
struct AttributeField {
  enum : std::uint32_t { kName = 1, kInteger = 3, kTensor = 5, kGraph = 6, kKind = 20 };
};
struct ValueInfoField {
  enum : std::uint32_t { kName = 1, kType = 2, kMetadata = 4 };
};
struct TensorField {
  enum : std::uint32_t { kDims = 1, kType = 2, kName = 8, kRawData = 9 };
};
struct SparseTensorField {
  enum : std::uint32_t { kValues = 1 };
};
// Of TypeProto and the messages within it.
struct TypeField {
  enum : std::uint32_t { kTensor = 1, kElementType = 1, kShape = 2, kDimension = 1, kSize = 1 };
};
struct MetadataField {
  enum : std::uint32_t { kKey = 1, kValue = 2 };
};

inline std::string_view value_name(std::string_view value_info) {
  return field_of(value_info, ValueInfoField::kName);
}

// Empty for another domain's, such as a function that is called after a module of PyTorch.
inline std::string_view standard_op(std::string_view node) {
  const std::string_view domain = field_of(node, NodeField::kDomain);
  return domain.empty() || domain == "ai.onnx" ? field_of(node, NodeField::kOpType) : "";
}

inline std::string_view first_output(std::string_view node) {
  const std::vector<std::string_view> outputs = fields_of(node, NodeField::kOutput);
  return outputs.empty() ? std::string_view() : outputs.front();
}

}  // namespace stepdown::core::onnx
