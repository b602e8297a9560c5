// Finding plugins, without loading any.
#pragma once

#include <stepdown/types.hpp>

#include "core/os/file.hpp"

namespace stepdown::core {

struct PluginEntry {
  std::string name;
  std::int64_t priority = 0;       // Higher goes first.
  os::Path file{};                 // Empty for `reference`, which is built in.
  std::optional<Reason> reason{};  // Why there is nothing to load.
  // It uses no driver, so the host may probe it if no worker can be started.
  bool safe_in_host = false;
  // The DLPack device type that its stepdown_exchange reaches; 0 if it has none.
  std::int32_t dlpack_device = 0;
  // It is a second way to GPUs, so the default chain passes it over if an earlier backend has one.
  bool standby = false;

  [[nodiscard]] bool is_built_in() const { return file.empty(); }
  [[nodiscard]] bool needs_driver() const { return !safe_in_host && !is_built_in(); }
};

// The folders that are searched: the configured ones, then the one beside the library.
std::vector<os::Path> plugin_folders(std::vector<os::Path> configured);

// By priority, with `reference` last. Of two with one name, the earlier folder's counts. Throws
// std::system_error if the process lacks the descriptors to look.
std::vector<PluginEntry> find_plugins(const std::vector<os::Path>& folders);

// Those in `plugin_folders(configured)`. If none of them is for the CPU, `simd` is listed before
// `reference` all the same, as `plugin.missing`. So a chain that falls that far tells the user why.
std::vector<PluginEntry> installed_plugins(const std::vector<os::Path>& configured);

}  // namespace stepdown::core
