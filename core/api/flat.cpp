#include "core/api/flat.hpp"

#include <cstring>

namespace stepdown::core::api {

FlatMetadata::FlatMetadata(const onnx::Metadata& metadata) {
  for (const auto& [key, value] : metadata.properties) {
    keys_.push_back(key.c_str());
    values_.push_back(value.c_str());
  }
  flat_ = {.struct_size = sizeof(stepdown_metadata),
           .producer = metadata.producer.c_str(),
           .producer_version = metadata.producer_version.c_str(),
           .description = metadata.description.c_str(),
           .domain = metadata.domain.c_str(),
           .graph_name = metadata.graph_name.c_str(),
           .graph_description = metadata.graph_description.c_str(),
           .version = metadata.version,
           .property_count = keys_.size(),
           .keys = keys_.data(),
           .values = values_.data()};
}

std::vector<Argument> arguments(const stepdown_tensor* first, std::size_t count) {
  constexpr std::size_t kSmallest = offsetof(stepdown_tensor, bytes) + sizeof(std::size_t);
  std::vector<Argument> all;
  for (std::size_t i = 0; i < count; ++i) {
    const stepdown_tensor& tensor = element(first, i, kSmallest, "inputs");
    if (tensor.rank > 0) required(tensor.shape, "shape");
    if (tensor.rank > 64) fail_argument("An input's rank is not a rank.");
    all.push_back({tensor.name != nullptr ? tensor.name : "",
                   {{tensor.type, {tensor.shape, tensor.shape + tensor.rank}},
                    static_cast<const std::byte*>(tensor.data)},
                   tensor.bytes});
  }
  return all;
}

char* copy_out(const std::string& text) {
  char* copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

}  // namespace stepdown::core::api
