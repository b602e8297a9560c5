#include "core/chain/chain.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/reason_codes.hpp"
#include "core/base/text.hpp"
#include "core/os/machine.hpp"
#include "core/os/slot.hpp"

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

bool has_own_memory(const plugin::DeviceInfo& device) {
  return device.domain != STEPDOWN_HOST_DOMAIN && device.memory_bytes != 0;
}

bool is_transient(const Reason& reason) {
  return policy_for(reason.code).retry == Retry::kProbeAgain;
}

bool is_clash(const Reason& reason) { return policy_for(reason.code).retry == Retry::kInWorker; }

Reason no_slot(int workers) {
  return {.code = "device.busy",
          .message = "More processes want the device than `workers` says.",
          .found = fmt::format("all {} slots taken", workers),
          .required = "a free slot",
          .remedy =
              "Raise `workers`; a parent that opens a session counts as one. This process takes "
              "the next slot that is freed."};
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
  // A misspelt option is an error now, rather than when the session first steps down. And a later
  // probe would take memory that other workers count on.
  for (const Candidate& each : candidates_) {
    if (options_.workers > 1 || options_.backend_options.contains(each.entry.name))
      verdict(each.entry);
  }
  if (std::none_of(candidates_.begin(), candidates_.end(),
                   [](const Candidate& each) { return each.entry.file.empty(); })) {
    candidates_.push_back({plugins.back(), {plugins.back().name}});
  }

  std::vector<Decline> declines;
  for (; first_ < listed_; ++first_) {
    const Link& link = *at(first_);
    // Whether a shared device is for this worker depends on the plan.
    if (!link.share) open(first_);
    if (link.info) return;
    declines.push_back({link.id, link.reason});
  }
  throw Error(none_usable("None of the backends asked for is usable.", declines));
}

const Link* Chain::at(std::size_t position) {
  if (position >= candidates_.size()) return nullptr;
  while (links_.size() <= position) {
    verdict(candidates_[links_.size()].entry);  // May throw.
    links_.emplace_back();
    choose(links_.size() - 1);
  }
  return &links_[position];
}

bool Chain::has_usable() {
  if (options_.strict) return links_[first_].info.has_value();
  for (std::size_t position = 0; position < listed_; ++position) {
    if (at(position)->info) return true;
  }
  return false;
}

const Verdict& Chain::verdict(const PluginEntry& entry) {
  const auto known = verdicts_.find(entry.name);
  if (known != verdicts_.end()) return known->second;
  return verdicts_.emplace(entry.name, probe(entry, options_)).first->second;
}

void Chain::choose(std::size_t position) {
  const Candidate& candidate = candidates_[position];
  const Verdict& found = verdict(candidate.entry);
  Link link{.id = candidate.choice.text(), .listed = position < listed_};
  if (found.usable_device(candidate.choice.device)) {
    choose_device(candidate, found, link);
  } else if (link.reason = found.why_unusable(candidate.choice.device); is_transient(link.reason)) {
    rest(candidate.entry.name, link.reason, os::Clock::duration());
  }
  const Link before = std::exchange(links_[position], link);
  if (!link.info && (before.info || before.reason.code != link.reason.code)) {
    notices_.push_back({Notice::kUnusable, position, link.id, link.reason});
  }
  if (link.info && found.warning)
    notices_.push_back({Notice::kWarning, position, link.id, *found.warning});
}

// The first that is usable and not resting, among those that this worker may take.
void Chain::choose_device(const Candidate& candidate, const Verdict& found, Link& link) {
  std::optional<std::size_t> wanted = candidate.choice.device;
  if (options_.workers > 1 &&
      has_own_memory(found.devices[found.usable_device(wanted).value_or(0)])) {
    const std::optional<int> own = rank(found);
    if (!own) return rest("slot", link.reason = no_slot(options_.workers), os::Clock::duration());
    wanted =
        link.share.emplace(found, options_.workers, *own, wanted, options_.launcher_chose_devices)
            .device();
  }
  for (std::size_t i = 0; i < found.devices.size(); ++i) {
    if (!found.usable_device(i) || wanted.value_or(i) != i) continue;
    link.id = BackendChoice{candidate.entry.name, i}.text();
    const std::optional<Reason>& own = cooldowns_[link.id].reason;
    link.reason = own.value_or(cooldowns_[found.devices[i].domain].reason.value_or(Reason()));
    if (!link.reason.code.empty()) continue;
    link.info = found.devices[i];
    return;
  }
}

std::optional<int> Chain::rank(const Verdict& found) {
  if (options_.rank) return options_.rank;
  std::string group = os::utf8(os::own_program());
  for (const plugin::DeviceInfo& device : found.devices)
    group += options_.launcher_chose_devices ? "" : device.domain;
  if (!slot_) {
    slot_ = os::claim_slot(
        fmt::format("{} {:x}", options_.workers, hash_bytes(group.data(), group.size())),
        options_.workers);
  }
  return slot_ ? std::optional(*slot_) : std::nullopt;
}

// Without `wasted`, for good.
void Chain::rest(const std::string& what, const Reason& reason,
                 std::optional<os::Clock::duration> wasted) {
  Cooldown& rest = cooldowns_[what];
  if (rest.reason) return;
  rest.reason = reason;
  rest.until = wasted ? rest.backoff.after_failure(*wasted) : kNever;
}

void Chain::open(std::size_t position) {
  Link& link = links_[position];
  while (link.info && !link.device) {
    const Time start = os::Clock::now();
    try {
      link.device = open_here_or_apart(position);
      link.device->decline_failed_types(link.info->tiers);
      return;
    } catch (const Error& error) {
      const auto* failure = dynamic_cast<const Failure*>(&error);
      if (failure != nullptr && failure->status() == STEPDOWN_BAD_INPUT) throw;
      const bool lasts = failure == nullptr || is_clash(error.reason());
      rest(link.id, error.reason(), lasts ? std::nullopt : std::optional(os::Clock::now() - start));
    }
    choose(position);
  }
}

std::shared_ptr<Device> Chain::open_here_or_apart(std::size_t position) {
  const Link& link = links_[position];
  const PluginEntry& entry = candidates_[position].entry;
  const ProbedDevice info = link.info.value_or(ProbedDevice());
  plugin::Settings settings = settings_for(entry.name, options_);
  const std::uint64_t share = info.memory_bytes / (link.share ? link.share->sharers() : 1);
  settings.memory_bytes =
      std::min(options_.memory_limit.value_or(share), share != 0 ? share : UINT64_MAX);

  const std::string& unit = info.domain == STEPDOWN_HOST_DOMAIN ? entry.name : info.domain;
  std::optional<Reason> clash;
  if (entry.file.empty() || (!options_.isolate && !unfit_for_host_.contains(unit))) {
    try {
      return std::make_shared<Device>(load_plugin(entry.file), link.id, info, settings);
    } catch (const Error& error) {
      if (!is_clash(error.reason())) throw;
      clash = error.reason();
    }
  }
  std::shared_ptr<isolation::Worker> worker = workers_[unit].lock();
  try {
    if (!worker || !worker->is_usable()) {
      workers_[unit] = worker =
          std::make_shared<isolation::Worker>(worker_file(), options_.hang_timeout);
    }
    std::shared_ptr<Device> device = isolation::open(worker, entry.file, link.id, info, settings);
    if (clash) notices_.push_back({Notice::kMovedToWorker, position, link.id, *clash});
    if (clash) unfit_for_host_.insert(unit);
    return device;
  } catch (const Failure&) {
    if (clash) throw Error(*clash);
    throw;
  }
}

void Chain::retire_lost(os::Clock::duration wasted) {
  const bool forked = std::exchange(generation_, os::generation()) != os::generation();
  if (forked) slot_ = nullptr;
  std::set<std::string> domains;
  for (std::size_t position = 0; position < links_.size(); ++position) {
    const std::shared_ptr<Device> device = links_[position].device;
    if (!device || !device->is_lost()) continue;
    const Reason reason = device->why_lost();
    const bool own_memory = device->info().domain != STEPDOWN_HOST_DOMAIN;
    if (!device->in_host_memory()) domains.insert(device->domain());
    if (device->is_inherited()) {
      if (device->is_isolated() || !unfit_for_host_.insert(device->domain()).second) continue;
      notices_.push_back({Notice::kMovedToWorker, position, device->id(), reason});
      continue;
    }
    // A worker that died says nothing against the other backends of its device.
    const bool alone = !own_memory || (device->is_isolated() &&
                                       policy_for(reason.code).retry == Retry::kThisBackendOnly);
    rest(alone ? device->id() : device->info().domain, reason,
         device->is_isolated() ? std::optional(wasted) : std::nullopt);
  }
  for (std::size_t position = 0; position < links_.size(); ++position) {
    const Link& link = links_[position];
    const bool gone =
        link.device && (link.device->is_lost() || domains.contains(link.device->domain()));
    if (gone) link.device->give_up({.code = "device.lost", .message = "Its neighbour was lost."});
    if (gone || (link.info && !link.device && (forked || !domains.empty()))) choose(position);
  }
}

Time Chain::next_return() const {
  Time next = kNever;
  for (const auto& [what, rest] : cooldowns_)
    next = std::min(next, rest.reason ? rest.until : kNever);
  return next;
}

bool Chain::resume(Time due) {
  if (next_return() == kNever || next_return() > due) return false;
  for (auto& [what, rest] : cooldowns_) {
    if (rest.until == kNever || rest.until > due) continue;
    if (std::exchange(rest.reason, {})) verdicts_.erase(what);
  }
  for (std::size_t position = 0; position < links_.size(); ++position) {
    if (!links_[position].info) choose(position);
  }
  return true;
}

void Chain::close_unused() {
  for (Link& link : links_) {
    if (link.share && link.device.use_count() == 1) link.device = nullptr;
  }
}

Reason none_usable(std::string message, const std::vector<Decline>& declines) {
  std::vector<std::string> found;
  std::vector<std::string> remedies;
  for (const auto& [backend, reason] : declines) {
    std::string line = fmt::format("{}: {} [{}]", backend, reason.message, reason.code);
    if (!reason.found.empty()) line += fmt::format(" (found {})", reason.found);
    if (!reason.required.empty()) line += fmt::format(" (required {})", reason.required);
    found.push_back(std::move(line));
    if (policy_for(reason.code).warn != Warn::kNot)
      remedies.push_back(fmt::format("{}: {}", backend, reason.remedy));
  }
  remedies.emplace_back(remedies.empty() ? "Allow more backends." : "Or allow more backends.");
  return {.code = "backend.none_usable",
          .message = std::move(message),
          .found = join(found, "; "),
          .required = "one usable backend",
          .remedy = join(remedies, " ")};
}

}  // namespace stepdown::core
