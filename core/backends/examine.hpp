// The work of a probe. It loads the plugin into this process, which is therefore stepdown-worker
// unless there is no other way.
#pragma once

#include <functional>

#include "core/backends/verdict.hpp"

namespace stepdown::core {

// What the worker prints once it has understood a request, before it loads anything. A request
// without a plugin asks it to serve: see isolation/protocol.hpp.
inline constexpr std::string_view kWorkerGreeting = "stepdown-worker is ready\n";

struct ProbeRequest {
  std::string plugin{};  // Its file.
  plugin::Settings settings{};
  std::vector<std::string> loaded{};  // The host's libraries.
  double timeout = 0;

  auto fields() { return std::tie(plugin, settings, loaded, timeout); }
};

// What a probe tells as it goes, so that a crash loses nothing but the result.
struct Progress {
  std::string step{};
  std::vector<Consulted> consulted{};
  std::optional<Verdict> result{};

  auto fields() { return std::tie(step, consulted, result); }
};

using Observer = std::function<void(const Progress&)>;

// Tests a device or, without one, lists the devices.
struct Task {
  ProbeRequest request{};
  std::optional<plugin::DeviceInfo> device{};

  // Ends with a result. That of a device's test has only a reason, or none if it passed.
  void perform(const Observer& observer) const;

  auto fields() { return std::tie(request, device); }
};

// What a task told, and how it ended if that was not with a result.
struct TaskRecord {
  std::vector<Progress> progress{};
  std::optional<Reason> mishap{};
  std::string output{};
};

// Lists the devices and tests those that may serve, as tasks that `perform` carries out.
Verdict examine(const ProbeRequest& request,
                const std::function<std::vector<TaskRecord>(const std::vector<Task>&)>& perform);

// With the tasks in this process, where nothing guards against a crash or a hang.
Verdict examine_here(const ProbeRequest& request);

}  // namespace stepdown::core
