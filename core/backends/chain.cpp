#include "core/backends/chain.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/text.hpp"

namespace stepdown::core {
namespace {

const PluginEntry& entry_named(const std::vector<PluginEntry>& plugins, const std::string& name) {
  std::vector<std::string> names;
  for (const PluginEntry& entry : plugins) {
    if (entry.name == name) return entry;
    names.push_back(entry.name);
  }
  fail_unknown_name("backend", name, names);
}

}  // namespace

std::vector<Candidate> candidates(const std::vector<PluginEntry>& plugins, const Options& options) {
  for (const auto& [backend, settings] : options.backend_options) entry_named(plugins, backend);
  std::vector<Candidate> chain;
  for (const BackendChoice& choice : options.backends) {
    chain.push_back({entry_named(plugins, choice.name), choice});
  }
  if (chain.empty()) {
    for (const PluginEntry& entry : plugins) chain.push_back({entry, {entry.name}});
  }
  return chain;
}

Chain::Chain(Options options) : options_(std::move(options)) {
  const std::vector<PluginEntry> plugins = find_plugins(plugin_folders(options_.plugin_path));
  candidates_ = candidates(plugins, options_);
  listed_ = candidates_.size();
  // A misspelt option is an error now, rather than when the session first steps down.
  for (const Candidate& each : candidates_) {
    if (options_.backend_options.contains(each.entry.name)) verdict(each.entry);
  }
  if (std::none_of(candidates_.begin(), candidates_.end(),
                   [](const Candidate& each) { return each.entry.file.empty(); })) {
    candidates_.push_back({plugins.back(), {plugins.back().name}});
  }

  std::vector<Decline> declines;
  for (; first_ < listed_; ++first_) {
    const Link& link = *at(first_);
    if (link.device) return;
    declines.push_back({link.id, link.reason});
  }
  throw Error(none_usable("None of the backends asked for is usable.", declines));
}

const Link* Chain::at(std::size_t position) {
  if (position >= candidates_.size()) return nullptr;
  while (links_.size() <= position) {
    links_.push_back(open(candidates_[links_.size()]));
    links_.back().listed = links_.size() <= listed_;
  }
  return &links_[position];
}

const Verdict& Chain::verdict(const PluginEntry& entry) {
  const auto known = verdicts_.find(entry.name);
  if (known != verdicts_.end()) return known->second;
  return verdicts_.emplace(entry.name, probe(entry, options_)).first->second;
}

Link Chain::open(const Candidate& candidate) {
  const Verdict& found = verdict(candidate.entry);
  const std::optional<std::size_t> device = found.usable_device(candidate.choice.device);
  if (!device) {
    return {.id = candidate.choice.text(), .reason = found.why_unusable(candidate.choice.device)};
  }
  Link link{.id = BackendChoice{candidate.entry.name, device}.text(), .warning = found.warning};
  try {
    link.device =
        std::make_unique<Device>(load_plugin(candidate.entry.file), link.id, found.devices[*device],
                                 settings_for(candidate.entry.name, options_));
  } catch (const Failure& failure) {
    if (failure.status() == STEPDOWN_BAD_INPUT) throw;
    link.reason = failure.reason();
  } catch (const Error& error) {
    link.reason = error.reason();
  }
  return link;
}

Reason none_usable(std::string message, const std::vector<Decline>& declines) {
  std::vector<std::string> found;
  std::vector<std::string> remedies;
  for (const auto& [backend, reason] : declines) {
    std::string line = fmt::format("{}: {} [{}]", backend, reason.message, reason.code);
    if (!reason.found.empty()) line += fmt::format(" (found {})", reason.found);
    if (!reason.required.empty()) line += fmt::format(" (required {})", reason.required);
    found.push_back(std::move(line));
    remedies.push_back(fmt::format("{}: {}", backend, reason.remedy));
  }
  remedies.emplace_back("Or allow more backends.");
  return {.code = "backend.none_usable",
          .message = std::move(message),
          .found = join(found, "; "),
          .required = "one usable backend",
          .remedy = join(remedies, " ")};
}

}  // namespace stepdown::core
