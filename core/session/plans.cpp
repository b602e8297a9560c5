#include "core/session/plans.hpp"

#include <algorithm>
#include <thread>

namespace stepdown::core {
namespace {

bool serves(const Plan& plan, const Attempt& attempt) {
  const auto barred = [&](const auto& bar) { return plan.uses(bar.first); };
  return !plan.has_lost_device() && std::none_of(attempt.bars.begin(), attempt.bars.end(), barred);
}

std::unique_lock<std::mutex> wait_for(std::mutex& mutex, const Control& control) {
  if (!control.can_stop()) return std::unique_lock(mutex);
  for (control.check(); !mutex.try_lock(); control.check())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return {mutex, std::adopt_lock};
}

}  // namespace

Plans::Plans(const Options& options) : journal_(options.on_message), chain_(options.resolved()) {
  journal_.note(chain_, nullptr);
  journal_.tell();
}

std::shared_ptr<const Plan> Plans::get(const onnx::Model& model, std::span<const Feed> feeds,
                                       Attempt& attempt, const Control& control) {
  const bool first_look = !attempt.fallback;
  std::shared_ptr<const Plan> plan = find(feeds, attempt);
  if (plan) return plan;
  const bool renewing = first_look && attempt.fallback;
  try {
    const auto planning = wait_for(planning_, control);
    if (!renewing) plan = find(feeds, attempt);
    if (!plan) plan = make(model, feeds, attempt);
  } catch (const Error&) {
    if (!renewing || !serves(*attempt.fallback, attempt)) throw;
    plan = attempt.fallback;
  }
  journal_.tell();
  return plan;
}

std::shared_ptr<const Plan> Plans::find(std::span<const Feed> feeds, Attempt& attempt) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.plan->fits(feeds); });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  attempt.backoff = found->backoff;
  if (!serves(*found->plan, attempt)) return nullptr;
  if (found->expires == kNever || attempt.fallback || !attempt.bars.empty() ||
      os::Clock::now() < found->expires)
    return found->plan;
  // This call tries for a better one, while the others go on with it.
  found->expires = Backoff(found->backoff).after_failure(std::chrono::seconds(5));
  attempt.fallback = found->plan;
  return nullptr;
}

std::shared_ptr<const Plan> Plans::make(const onnx::Model& model, std::span<const Feed> feeds,
                                        Attempt& attempt) {
  const Time start = os::Clock::now();
  std::shared_ptr<const Plan> plan;
  try {
    plan = std::make_shared<const Plan>(make_around_losses(model, feeds, attempt));
  } catch (const Error&) {
    journal_.note(chain_, nullptr);
    throw;
  }
  journal_.note(chain_, plan.get());
  Time expires = chain_.next_return();
  if (plan->provisional) {
    expires = std::min(expires,
                       attempt.backoff.after_failure(attempt.wasted + (os::Clock::now() - start)));
  }
  // Others go only now: until the new plan held them, they may have been the last to hold the
  // packed weights.
  drop_if([&](const Plan& other) { return other.fits(feeds); });
  std::list<Entry> evicted;
  {
    const std::lock_guard lock(mutex_);
    entries_.push_front({plan, expires, attempt.backoff});
    if (entries_.size() > kMost) evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
  chain_.close_unused();
  return plan;
}

Plan Plans::make_around_losses(const onnx::Model& model, std::span<const Feed> feeds,
                               Attempt& attempt) {
  if (attempt.wasted == os::Clock::duration()) chain_.revive(os::Clock::now());
  for (std::size_t losses = 0;; ++losses) {
    const Time start = os::Clock::now();
    chain_.retire_lost(attempt.wasted);
    drop_if(&Plan::has_lost_device);
    // Better a fresh worker too early than no answer.
    if (!attempt.recalled && !chain_.has_usable()) attempt.recalled = chain_.revive(kNever);
    try {
      return make_plan(model, feeds, chain_, attempt.bars);
    } catch (const Failure& failure) {
      if (failure.status() != STEPDOWN_DEVICE_LOST || losses > 2 * chain_.reached().size()) throw;
      attempt.wasted += os::Clock::now() - start;
      attempt.recalled |= options().strict;
    }
  }
}

void Plans::drop(const Plan& plan) {
  drop_if([&](const Plan& other) { return &other == &plan; });
}

void Plans::drop_if(const std::function<bool(const Plan&)>& test) {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; test(*entry->plan))
      dropped.splice(dropped.end(), entries_, entry);
  }
}

Snapshot Plans::snapshot() const {
  Snapshot snapshot = journal_.snapshot();
  const std::lock_guard lock(mutex_);
  if (!entries_.empty()) snapshot.plan = entries_.front().plan;
  return snapshot;
}

}  // namespace stepdown::core
