#include "core/chain/verdicts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/reason_codes.hpp"

namespace stepdown::core {
namespace {

// Whether the backend can drive this GPU, even if the GPU is busy, full or lost just now. Another
// way to the same card would then fare no better, or take what another process was promised.
bool holds_gpu(const ProbedDevice& device) {
  if (device.kind != "GPU" || device.domain == STEPDOWN_HOST_DOMAIN) return false;
  if (!device.reason) return true;
  return device.reason->code == "device.lost" ||
         policy_for(device.reason->code).cure == Cure::kWaiting;
}

Reason on_standby(const std::string& backend, const std::string& holder) {
  return {.code = "backend.standby",
          .message = "It is not probed, since an earlier backend has a GPU.",
          .found = holder,
          .remedy = fmt::format("To use it, list it in `backends`, as in `rtinfo --backends {}`.",
                                backend)};
}

// A device's own fault is told before what happened to it in the race.
void add_race(const Verdict& result, std::size_t racer, Verdict& verdict) {
  verdict.seconds += result.seconds;
  verdict.output += result.output;
  verdict.cached = verdict.cached && result.cached;
  verdict.is_provisional = verdict.is_provisional || result.is_provisional;
  if (racer >= verdict.devices.size()) return;  // The second listing failed.
  ProbedDevice& device = verdict.devices[racer];
  if (!result.devices.empty()) device.race = result.devices[0].race;
  const bool has_own_fault = device.reason && !device.is_left_out_for_speed();
  if (!result.usable_device() && !has_own_fault) device.reason = result.why_unusable();
}

}  // namespace

Verdicts::Verdicts(const Options& options)
    : options_(options),
      plugins_(installed_plugins(options.plugin_path)),
      chain_(candidates(plugins_, options)) {}

const Verdict& Verdicts::on(const PluginEntry& entry) {
  if (judged_.contains(entry.name)) return judged_.at(entry.name);
  if (std::optional<Reason> reason = standby_reason(entry))
    return judged_[entry.name] = {.reason = std::move(reason)};
  const Verdict& verdict = listed(entry);
  if (std::ranges::none_of(verdict.devices, &ProbedDevice::is_left_out_for_speed)) return verdict;
  return judged_.emplace(entry.name, judge(entry, verdict)).first->second;
}

void Verdicts::forget(const std::string& backend) {
  listed_.erase(backend);
  judged_.erase(backend);
}

// Unless the user lists it, a `standby` backend is not probed while an earlier one holds a GPU.
std::optional<Reason> Verdicts::standby_reason(const PluginEntry& entry) {
  const bool is_listed =
      std::ranges::count(options_.backends, entry.name, &BackendChoice::name) > 0;
  if (!entry.standby || entry.reason || is_listed) return std::nullopt;
  for (const PluginEntry& earlier : plugins_) {
    if (earlier.name == entry.name) break;
    if (options_.cpu_only && earlier.needs_driver()) continue;
    const std::vector<ProbedDevice>& devices = on(earlier).devices;
    for (std::size_t i = 0; i < devices.size(); ++i) {
      if (holds_gpu(devices[i]))
        return on_standby(entry.name, BackendChoice{earlier.name, i}.text());
    }
  }
  return std::nullopt;
}

const Verdict& Verdicts::listed(const PluginEntry& entry) {
  if (listed_.contains(entry.name)) return listed_.at(entry.name);
  return listed_.emplace(entry.name, probe(entry, options_)).first->second;
}

// Races the devices that must race, and then tests those that are named or haven't lost. One that
// failed in the race is tested too, since the self-test tells more of what is wrong. Each has a
// race of its own, so that one which hangs can't use up its neighbour's time.
Verdict Verdicts::judge(const PluginEntry& entry, const Verdict& untested) {
  std::vector<std::size_t> chosen = named_devices(entry.name);
  std::map<std::size_t, Verdict> results;
  for (const std::size_t device : contenders(entry.name, untested)) {
    Verdict result = race(entry, options_, untested, device, rival_of(entry));
    if (!result.reason && !result.devices[0].is_left_out_for_speed()) chosen.push_back(device);
    results[device] = std::move(result);
  }
  Verdict verdict = probe_chosen(entry, options_, untested, chosen);
  for (const auto& [device, result] : results) add_race(result, device, verdict);
  return verdict;
}

std::vector<std::size_t> Verdicts::named_devices(const std::string& backend) const {
  std::vector<std::size_t> devices;
  for (const BackendChoice& choice : options_.backends) {
    if (choice.name == backend && choice.device) devices.push_back(*choice.device);
  }
  return devices;
}

// None if the session could take only devices that are named.
std::vector<std::size_t> Verdicts::contenders(const std::string& backend,
                                              const Verdict& verdict) const {
  const std::vector<std::size_t> named = named_devices(backend);
  const bool takes_any = std::ranges::any_of(options_.backends, [&](const BackendChoice& choice) {
    return choice.name == backend && !choice.device;
  });
  if (!named.empty() && !takes_any) return {};
  std::vector<std::size_t> devices;
  for (std::size_t i = 0; i < verdict.devices.size(); ++i) {
    const ProbedDevice& device = verdict.devices[i];
    const bool must_race = device.speed == STEPDOWN_SPEED_RACED && device.is_left_out_for_speed();
    if (must_race && std::ranges::count(named, i) == 0) devices.push_back(i);
  }
  return devices;
}

// The first usable CPU backend after this one in the chain. If the chain has none, it is the first
// of all those installed, so that `vulkan` alone takes the same devices as the default chain does.
Rival Verdicts::rival_of(const PluginEntry& entry) {
  std::vector<const PluginEntry*> later;
  for (const Candidate& candidate : chain_) {
    later.push_back(&candidate.entry);
    if (candidate.entry.name == entry.name) later.clear();
  }
  for (const PluginEntry& installed : plugins_) later.push_back(&installed);

  for (const PluginEntry* other : later) {
    if (other->needs_driver() || other->name == entry.name) continue;
    const Verdict& verdict = listed(*other);
    for (const std::size_t i : verdict.usable_devices()) {
      if (verdict.devices[i].domain == STEPDOWN_HOST_DOMAIN) return {*other, verdict, i};
    }
  }
  const PluginEntry& reference = plugins_.back();
  return {reference, listed(reference), 0};
}

}  // namespace stepdown::core
