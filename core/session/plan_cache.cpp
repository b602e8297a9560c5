#include "core/session/plan_cache.hpp"

#include <algorithm>
#include <thread>

namespace stepdown::core {
namespace {

bool serves(const Plan& plan, const Attempt& attempt) {
  const auto barred = [&](const auto& bar) { return plan.uses(bar.first); };
  return !plan.has_lost_device() &&
         std::none_of(attempt.failed_devices.begin(), attempt.failed_devices.end(), barred);
}

std::unique_lock<std::mutex> wait_for(std::mutex& mutex, const Cancellation& cancellation) {
  if (!cancellation.can_stop()) return std::unique_lock(mutex);
  for (cancellation.check(); !mutex.try_lock(); cancellation.check())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return {mutex, std::adopt_lock};
}

}  // namespace

PlanCache::PlanCache(const Options& options, Specialising specialising)
    : specialising_(std::move(specialising)),
      event_log_(options.on_message),
      chain_(options.resolved()) {
  event_log_.note(chain_, nullptr);
  event_log_.tell();
}

std::shared_ptr<const Plan> PlanCache::get(const Bindings& bindings, std::size_t start,
                                           Attempt& attempt, const Cancellation& cancellation) {
  const bool first_look = !attempt.fallback;
  std::shared_ptr<const Plan> plan = find(bindings, start, attempt);
  if (plan) return plan;
  const bool renewing = first_look && attempt.fallback;
  try {
    const auto planning = wait_for(planning_, cancellation);
    if (!renewing) plan = find(bindings, start, attempt);
    if (!plan) plan = make(bindings, start, attempt);
  } catch (const Error&) {
    if (!renewing || !serves(*attempt.fallback, attempt)) throw;
    plan = attempt.fallback;
  }
  event_log_.tell();
  return plan;
}

std::shared_ptr<const Plan> PlanCache::find(const Bindings& bindings, std::size_t start,
                                            Attempt& attempt) {
  const std::lock_guard lock(mutex_);
  std::list<Entry>& entries = entries_[start];
  const auto found = std::ranges::find_if(
      entries, [&](const Entry& entry) { return entry.plan->segment.fits(bindings); });
  if (found == entries.end()) return nullptr;
  entries.splice(entries.begin(), entries, found);
  attempt.backoff = found->backoff;
  if (!serves(*found->plan, attempt)) return nullptr;
  if (found->expires == kNever || attempt.fallback || !attempt.failed_devices.empty() ||
      os::Clock::now() < found->expires)
    return found->plan;
  // This call tries for a better one, while the others go on with it.
  found->expires = Backoff(found->backoff).after_failure(std::chrono::seconds(5));
  attempt.fallback = found->plan;
  return nullptr;
}

std::shared_ptr<const Plan> PlanCache::make(const Bindings& bindings, std::size_t start,
                                            Attempt& attempt) {
  const Time began = os::Clock::now();
  std::shared_ptr<const Plan> plan;
  try {
    plan = std::make_shared<const Plan>(make_around_losses(bindings, start, attempt));
  } catch (const Error&) {
    event_log_.note(chain_, nullptr);
    throw;
  }
  event_log_.note(chain_, plan.get());
  Time expires = chain_.next_return();
  if (plan->provisional) {
    expires = std::min(expires,
                       attempt.backoff.after_failure(attempt.wasted + (os::Clock::now() - began)));
  }
  // Others go only now: until the new plan held them, they may have been the last to hold the
  // packed weights.
  drop_if(start, [&](const Plan& other) { return other.segment.fits(bindings); });
  std::list<Entry> evicted;
  {
    const std::lock_guard lock(mutex_);
    std::list<Entry>& entries = entries_[start];
    entries.push_front({plan, expires, attempt.backoff});
    if (entries.size() > kMax) evicted.splice(evicted.end(), entries, std::prev(entries.end()));
  }
  chain_.close_unused();
  return plan;
}

Plan PlanCache::make_around_losses(const Bindings& bindings, std::size_t start, Attempt& attempt) {
  if (attempt.wasted == os::Clock::duration()) chain_.resume(os::Clock::now());
  for (std::size_t losses = 0;; ++losses) {
    const Time began = os::Clock::now();
    chain_.retire_lost(attempt.wasted);
    drop_if({}, &Plan::has_lost_device);
    // Better a fresh worker too early than no answer.
    if (!attempt.retried_early && !chain_.has_usable())
      attempt.retried_early = chain_.resume(kNever);
    try {
      return make_plan(specialising_(bindings, start), bindings, chain_, attempt.failed_devices);
    } catch (const Failure& failure) {
      if (failure.status() != STEPDOWN_DEVICE_LOST || losses > 2 * chain_.reached().size()) throw;
      attempt.wasted += os::Clock::now() - began;
      attempt.retried_early |= options().strict;
    }
  }
}

void PlanCache::drop(const Plan& plan) {
  drop_if(plan.segment.start, [&](const Plan& other) { return &other == &plan; });
}

void PlanCache::drop_if(std::optional<std::size_t> start,
                        const std::function<bool(const Plan&)>& test) {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  for (auto& [own_start, entries] : entries_) {
    for (auto next = entries.begin();
         start.value_or(own_start) == own_start && next != entries.end();) {
      if (const auto entry = next++; test(*entry->plan))
        dropped.splice(dropped.end(), entries, entry);
    }
  }
}

Snapshot PlanCache::snapshot() const {
  Snapshot snapshot = event_log_.snapshot();
  const std::lock_guard lock(mutex_);
  for (const auto& [start, entries] : entries_) {
    if (!entries.empty()) snapshot.plans.push_back(entries.front().plan);
  }
  return snapshot;
}

}  // namespace stepdown::core
