// Writing JSON.
//
// This stands in for nlohmann-json's arrays and objects. They allocate while they are destroyed,
// and so would end a host that is out of memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace stepdown::core {

// A value, held as its text. Json() is null.
class Json {
 public:
  using Array = std::vector<Json>;
  using Members = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  // These are implicit, so that an object's members read as they do in JSON.
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);
  // Bytes that aren't UTF-8, as in some models' names and some paths, become U+FFFD.
  Json(const std::string& text);
  Json(const char* text) : Json(std::string(text)) {}
  Json(const Array& items);
  Json(std::nullptr_t) = delete;  // It would be taken for text.

  // The members keep their order.
  static Json object(const Members& members);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace stepdown::core
