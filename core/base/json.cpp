#include "core/base/json.hpp"

#include <nlohmann/json.hpp>

#include "core/base/text.hpp"

namespace stepdown::core {

Json::Json(double value) : text_(nlohmann::json(value).dump()) {}

Json::Json(const std::string& text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json::Json(const Array& items) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const Json& item : items) parts.push_back(item.text_);
  text_ = "[" + join(parts, ",") + "]";
}

Json Json::object(const Members& members) {
  std::vector<std::string> parts;
  parts.reserve(members.size());
  for (const auto& [name, value] : members) parts.push_back(Json(name).text_ + ":" + value.text_);
  Json json;
  json.text_ = "{" + join(parts, ",") + "}";
  return json;
}

}  // namespace stepdown::core
