// The parser is nlohmann-json's. Its tree isn't used, for the reason in core/base/json.hpp.

#include <nlohmann/json.hpp>

#include <algorithm>

#include <stepdown/json.h>

#include "core/api/errors.hpp"

struct stepdown_json {
  stepdown_json_kind kind = STEPDOWN_JSON_NULL;
  std::optional<std::string> name{};
  std::string text{};
  double number = 0;
  std::uint64_t whole = 0;
  std::vector<stepdown_json> items{};
};

namespace stepdown::core::api {
namespace {

// Takes the parser's events.
class JsonTreeBuilder {
 public:
  explicit JsonTreeBuilder(stepdown_json& root) : root_(root) {}

  bool null() { return add({}); }
  bool boolean(bool value) { return add({.kind = STEPDOWN_JSON_BOOL, .whole = value ? 1U : 0U}); }
  bool number_unsigned(std::uint64_t value) {
    return add(
        {.kind = STEPDOWN_JSON_NUMBER, .number = static_cast<double>(value), .whole = value});
  }
  bool number_integer(std::int64_t negative) {
    return add({.kind = STEPDOWN_JSON_NUMBER, .number = static_cast<double>(negative)});
  }
  bool number_float(double value, const std::string& /*as_written*/) {
    return add({.kind = STEPDOWN_JSON_NUMBER, .number = value});
  }
  bool string(const std::string& text) { return add({.kind = STEPDOWN_JSON_STRING, .text = text}); }
  static bool binary(const nlohmann::json::binary_t& /*never_in_text*/) { return false; }

  bool start_array(std::size_t /*unknown_size*/) { return open(STEPDOWN_JSON_ARRAY); }
  bool start_object(std::size_t /*unknown_size*/) { return open(STEPDOWN_JSON_OBJECT); }
  bool key(const std::string& name) {
    next_name_ = name;
    return true;
  }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    fail_argument("The text is not JSON, at byte " + std::to_string(position) + ".");
  }

 private:
  // Destroying a tree takes stack for each level.
  static constexpr std::size_t kMaxDepth = 64;

  bool add(stepdown_json value) {
    value.name = std::exchange(next_name_, std::nullopt);
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back()->items.push_back(std::move(value));
    }
    return true;
  }

  bool open(stepdown_json_kind kind) {
    if (open_.size() == kMaxDepth) fail_argument("The JSON is nested too deeply.");
    add({.kind = kind});
    open_.push_back(open_.empty() ? &root_ : &open_.back()->items.back());
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  stepdown_json& root_;
  std::vector<stepdown_json*> open_;  // Outermost first. Only the last one grows, so none moves.
  std::optional<std::string> next_name_;
};

std::unique_ptr<stepdown_json> parse_json(std::string_view text) {
  auto root = std::make_unique<stepdown_json>();
  JsonTreeBuilder builder(*root);
  nlohmann::json::sax_parse(text, &builder);
  return root;
}

}  // namespace
}  // namespace stepdown::core::api

stepdown_error* stepdown_json_parse(const char* text, stepdown_json** root) {
  namespace api = stepdown::core::api;
  return api::guarded([&] {
    auto*& made = api::result(root, "root");
    made = api::parse_json(&api::required(text, "text")).release();
  });
}

void stepdown_json_free(stepdown_json* root) { delete root; }

stepdown_json_kind stepdown_json_kind_of(const stepdown_json* value) {
  return value != nullptr ? value->kind : STEPDOWN_JSON_NULL;
}

const stepdown_json* stepdown_json_member(const stepdown_json* value, const char* name) {
  if (value == nullptr || name == nullptr) return nullptr;
  const auto found = std::ranges::find_if(
      value->items, [&](const stepdown_json& member) { return member.name == name; });
  return found != value->items.end() ? &*found : nullptr;
}

const stepdown_json* stepdown_json_item(const stepdown_json* value, size_t index) {
  return value != nullptr && index < value->items.size() ? &value->items[index] : nullptr;
}

const char* stepdown_json_name(const stepdown_json* member) {
  return member != nullptr && member->name ? member->name->c_str() : nullptr;
}

const char* stepdown_json_string(const stepdown_json* value) {
  return stepdown_json_kind_of(value) == STEPDOWN_JSON_STRING ? value->text.c_str() : nullptr;
}

double stepdown_json_number(const stepdown_json* value) {
  return value != nullptr ? value->number : 0;
}

uint64_t stepdown_json_unsigned(const stepdown_json* value) {
  return value != nullptr ? value->whole : 0;
}
