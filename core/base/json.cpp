#include "core/base/json.hpp"

#include <nlohmann/json.hpp>

namespace stepdown::core {

Json::Json(double value) : text_(nlohmann::json(value).dump()) {}

Json::Json(const std::string& text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json::Json(const Array& items) : text_("[") {
  for (const Json& item : items) {
    if (&item != &items.front()) text_ += ',';
    text_ += item.text_;
  }
  text_ += ']';
}

Json Json::object(const Members& members) {
  Json json;
  json.text_ = "{";
  for (const auto& member : members) {
    if (&member != &members.front()) json.text_ += ',';
    json.text_ += Json(member.first).text_;
    json.text_ += ':';
    json.text_ += member.second.text_;
  }
  json.text_ += '}';
  return json;
}

}  // namespace stepdown::core
