#include "core/chain/candidates.hpp"

#include "core/base/errors.hpp"
#include "core/base/text.hpp"

namespace stepdown::core {
namespace {

Reason unknown_for_lack_of_plugins(const std::string& name, const Reason& missing) {
  return {.code = "option.invalid",
          .message = "There is no backend named '" + name + "'. " + missing.message,
          .found = missing.found,
          .required = missing.required,
          .remedy = missing.remedy};
}

const PluginEntry& entry_named(const std::vector<PluginEntry>& plugins, const std::string& name) {
  std::vector<std::string> names;
  for (const PluginEntry& entry : plugins) {
    if (entry.name == name) return entry;
    names.push_back(entry.name);
  }
  // The name may well be right, and the plugins left behind.
  for (const PluginEntry& entry : plugins) {
    if (entry.reason && entry.reason->code == "plugin.missing")
      throw Error(unknown_for_lack_of_plugins(name, *entry.reason));
  }
  fail_unknown_name("backend", name, names);
}

}  // namespace

std::vector<Candidate> candidates(const std::vector<PluginEntry>& plugins, const Options& options) {
  // Only to throw for a backend that has options, and doesn't exist.
  for (const auto& [backend, settings] : options.backend_options) entry_named(plugins, backend);
  std::vector<Candidate> chain;
  const auto add = [&](const PluginEntry& entry, const BackendChoice& choice) {
    // Only a probe could tell the kind of its devices, and that would load the driver.
    if (!options.cpu_only || !entry.needs_driver()) chain.push_back({entry, choice});
  };
  for (const BackendChoice& choice : options.backends)
    add(entry_named(plugins, choice.name), choice);
  if (chain.empty()) {
    for (const PluginEntry& entry : plugins) add(entry, {entry.name});
  }
  return chain;
}

}  // namespace stepdown::core
