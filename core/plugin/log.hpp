// The core's side of a plugin's log.
#pragma once

#include <functional>
#include <string>

#include <stepdown/plugin/backend.hpp>

namespace stepdown::core {

// Is called on any of the plugin's threads, perhaps under the core's locks.
using LogSink = std::function<void(const std::string& line)>;

// Where lines have to wait for the user, one that says so takes the place of those beyond this.
inline constexpr std::size_t kMaxWaitingLogLines = 10000;
inline constexpr const char* kLinesWereDropped =
    "Further lines were dropped, since there are too many.";

// Passes on the lines that the user wants.
class PluginLog {
 public:
  // Without a sink they go to standard error, which in a probe ends up in the verdict.
  PluginLog(stepdown_log_level level, LogSink sink) : level_(level), sink_(std::move(sink)) {}
  PluginLog(const PluginLog&) = delete;
  PluginLog& operator=(const PluginLog&) = delete;

  // The same settings, with a log that leads here.
  [[nodiscard]] plugin::Settings added_to(plugin::Settings settings);

 private:
  static void write(void* context, stepdown_log_level level, const char* line) noexcept;

  stepdown_log_level level_;
  LogSink sink_;
};

}  // namespace stepdown::core
