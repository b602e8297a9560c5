// The checks of `stepdown check-plugin`. Each loads the plugin, so each runs in a process of its
// own.
#pragma once

#include "core/probe/probe_task.hpp"

namespace stepdown::tools {

struct Subject {
  core::ProbeRequest request;
  plugin::DeviceInfo device;
  // Called before each case, so that a crash can be told with it.
  std::function<void(const std::string&)> announce;
};

struct Check {
  const char* name;
  // Returns what it covered. Throws an Error for the case that was announced last.
  std::string (*perform)(const Subject&);
};

std::span<const Check> conformance_checks();

}  // namespace stepdown::tools
