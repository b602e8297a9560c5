#include "core/chain/cooldowns.hpp"

namespace stepdown::core {

void Cooldowns::start(const Resource& resource, const Reason& reason, os::Clock::duration wasted) {
  if (active_.contains(resource)) return;
  active_[resource] = {reason, backoffs_[resource].after_failure(wasted)};
}

void Cooldowns::start_for_good(const Resource& resource, const Reason& reason) {
  active_.try_emplace(resource, Cooldown{reason, kNever});
}

std::optional<Reason> Cooldowns::reason_for(const Resource& resource) const {
  const auto found = active_.find(resource);
  if (found == active_.end()) return std::nullopt;
  return found->second.reason;
}

Time Cooldowns::next_end() const {
  Time next = kNever;
  for (const auto& [resource, cooldown] : active_) next = std::min(next, cooldown.end);
  return next;
}

std::vector<Resource> Cooldowns::end_due(Time by) {
  std::vector<Resource> freed;
  for (const auto& [resource, cooldown] : active_) {
    if (cooldown.end != kNever && cooldown.end <= by) freed.push_back(resource);
  }
  for (const Resource& resource : freed) active_.erase(resource);
  return freed;
}

}  // namespace stepdown::core
