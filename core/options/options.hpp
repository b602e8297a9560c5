// What the user can set.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include <stepdown/plugin.h>
#include <stepdown/types.hpp>

#include "core/os/file.hpp"

namespace stepdown::core {

// "cudnn", or "cudnn:1".
struct BackendChoice {
  std::string name;
  std::optional<std::size_t> device{};

  static BackendChoice parse(std::string_view text);
  [[nodiscard]] std::string text() const;
};

using MessageSink = std::function<void(const std::string& line, const Reason& reason)>;

struct Options {
  std::vector<BackendChoice> backends{};  // Empty: all, by priority.
  bool cpu_only = false;
  bool strict = false;
  std::map<std::string, std::map<std::string, std::string>> backend_options{};
  stepdown_precision precision = STEPDOWN_PRECISION_EXACT;
  int threads = 0;  // 0 until resolved.
  bool isolate = false;
  double hang_timeout = 0;  // 0 until resolved.
  int workers = 0;          // 0 until resolved.
  std::optional<int> rank{};
  bool launcher_chose_devices = false;
  std::optional<std::uint64_t> memory_limit{};
  std::vector<os::Path> plugin_path{};
  std::vector<os::Path> library_path{};
  os::Path cache_dir{};          // Empty if there is none.
  os::Path external_data_dir{};  // Empty for the model's own.
  double probe_timeout = 30;
  bool probe_in_host = false;
  bool refresh = false;
  bool environment = true;
  stepdown_log_level log_level = STEPDOWN_LOG_WARNING;  // Of the plugins' logs.
  MessageSink on_message{};                             // Empty: standard error.

  // Throws `option.invalid`.
  void set(std::string_view name, std::string_view value);

  // With variables and defaults in place of what wasn't set.
  [[nodiscard]] Options resolved() const;

  std::set<std::string_view> given{};
};

// The names of the variables that stand in for options.
std::vector<std::string> option_variables();

[[noreturn]] void fail_unknown_name(std::string_view what, std::string_view name,
                                    const std::vector<std::string>& known);

}  // namespace stepdown::core
