#include "core/plugin/log.hpp"

#include "core/base/text.hpp"
#include "core/os/environment.hpp"

namespace stepdown::core {

plugin::Settings PluginLog::added_to(plugin::Settings settings) {
  settings.log = {write, this, level_};
  return settings;
}

void PluginLog::write(void* context, stepdown_log_level level, const char* line) noexcept try {
  const auto& self = *static_cast<PluginLog*>(context);
  const bool is_wanted = level > STEPDOWN_LOG_OFF && level <= self.level_;
  if (!is_wanted || line == nullptr) return;
  // A compiler's log comes as one string of many lines.
  for (const std::string& each : split(line, '\n')) {
    if (self.sink_) {
      self.sink_(printable(each));
    } else {
      os::print_line(printable(each));
    }
  }
} catch (const std::bad_alloc&) {
  return;  // A line isn't worth failing for.
}

}  // namespace stepdown::core
