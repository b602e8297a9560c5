// The core's side of the plugin ABI: loading a plugin, and calling into it.
#pragma once

#include <stepdown/plugin/backend.hpp>

#include "core/os/file.hpp"

namespace stepdown::core {

using plugin::Failure;

// Loads a plugin into this process, for good. An empty path is `reference`. Throws unless the
// table is one that this core can use.
const stepdown_plugin& load_plugin(const os::Path& file);

// Null unless the plugin has one, with all its functions.
const stepdown_exchange* exchange_of(const stepdown_plugin& table);

// Empty unless the plugin states one.
std::string version_of(const stepdown_plugin& table);

// Takes the report of one call into a plugin.
class Report {
 public:
  Report();
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;

  [[nodiscard]] const stepdown_errors* errors() const { return &errors_; }

  // What the plugin said, made whole if it left something out.
  [[nodiscard]] Failure failure(stepdown_status status) const;

 private:
  stepdown_errors errors_;
  Reason reason_;
  std::uint64_t node_ = STEPDOWN_NO_NODE;
};

// Calls function(arguments..., errors), and throws Failure unless that returns STEPDOWN_OK.
template <class Function, class... Arguments>
void call_plugin(Function function, Arguments... arguments) {
  Report report;
  const stepdown_status status = function(arguments..., report.errors());
  if (status != STEPDOWN_OK) throw report.failure(status);
}

// Fills in the fields that every reason must have.
Reason completed(Reason reason);

// A list of strings as C wants it. Borrows them.
std::vector<const char*> c_strings(const std::vector<std::string>& strings);

class FlatSettings {
 public:
  explicit FlatSettings(const plugin::Settings& settings);  // Borrows them.
  FlatSettings(const FlatSettings&) = delete;
  FlatSettings& operator=(const FlatSettings&) = delete;

  [[nodiscard]] const stepdown_settings* get() const { return &settings_; }

 private:
  std::vector<stepdown_option> options_;
  std::vector<const stepdown_option*> pointers_;
  std::vector<const char*> folders_;
  std::vector<const char*> tiers_;
  stepdown_settings settings_{};
};

}  // namespace stepdown::core
