#include "core/api/flat.hpp"

#include <cstring>

namespace stepdown::core::api {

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
