// The work of a probe. It loads the plugin into this process, which is therefore stepdown-worker
// unless there is no other way.
#pragma once

#include <functional>

#include "core/probe/tier_tests.hpp"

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
  std::optional<TierProgress> self_test{};

  auto fields() { return std::tie(step, consulted, result, self_test); }
};

using Observer = std::function<void(const Progress&)>;

// Tests a device or, without one, lists the devices.
struct Task {
  ProbeRequest request{};
  std::optional<ProbedDevice> device{};  // With the tiers that earlier tasks have decided.
  std::vector<std::string> tiers{};      // To test, up to the first that fails.

  // Ends with a result. That of a device's test has only a reason, or none if it passed.
  void perform(const Observer& observer) const;

  auto fields() { return std::tie(request, device, tiers); }
};

// What a task told, and how it ended if that was not with a result.
struct TaskRecord {
  std::vector<Progress> progress{};
  std::optional<Reason> crash{};
  std::string output{};
};

using TaskRunner = std::function<std::vector<TaskRecord>(const std::vector<Task>&)>;

// Lists the devices and tests those that may serve, as tasks that `perform` carries out.
Verdict run_probe(const ProbeRequest& request, const TaskRunner& perform);

// With the tasks in this process, where nothing guards against a crash or a hang.
Verdict run_probe_in_this_process(const ProbeRequest& request);
// Likewise for one device, whose reason and tiers it replaces.
void retest_in_this_process(const ProbeRequest& request, ProbedDevice& device);

}  // namespace stepdown::core
