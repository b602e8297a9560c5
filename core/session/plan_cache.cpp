#include "core/session/plan_cache.hpp"

#include <algorithm>

namespace stepdown::core {
namespace {

// While one call renews a plan, the others leave it alone for at least this long.
constexpr std::chrono::seconds kTimeToRenew{5};

bool is_usable_by(const Attempt& attempt, const Plan& plan) {
  for (const auto& [id, failure] : attempt.failed_devices) {
    if (plan.uses(id)) return false;
  }
  return !plan.has_lost_device();
}

// For a list that is destroyed once the lock on `from` has been released.
template <class Entries, class Test>
void move_entries_if(Entries& from, Entries& to, const Test& test) {
  for (auto entry = from.begin(); entry != from.end();) {
    const auto next = std::next(entry);
    if (test(*entry)) to.splice(to.end(), from, entry);
    entry = next;
  }
}

}  // namespace

PlanCache::PlanCache(const Options& options, Specialising specialising)
    : specialising_(std::move(specialising)),
      event_log_(options.on_message),
      chain_(options.resolved()) {
  if (const auto& info = chain_.at(chain_.first())->info) first_domain_ = info->domain;
  event_log_.record(chain_, nullptr);
  deliver_log();
  event_log_.deliver_messages();
}

std::shared_ptr<const Plan> PlanCache::get(const Bindings& bindings, std::size_t start,
                                           Attempt& attempt, const Cancellation& cancellation) {
  const Request request{bindings, start, attempt};
  // A call renews a plan once at most, and not while it leaves out a device that has failed it.
  const bool may_renew = !attempt.expired_plan && attempt.failed_devices.empty();
  download_deciding_inputs(bindings);
  Lookup cached = look_up(request, may_renew);
  if (cached.plan && !cached.must_renew) return std::move(cached.plan);

  PlanPtr plan = cached.must_renew ? renew(request, cached.plan, cancellation)
                                   : make(request, /*is_missing=*/true, cancellation);
  deliver_log();
  event_log_.deliver_messages();
  return plan;
}

// Or the search for a plan would do it with the lock held, and other calls would wait for this
// one's stream.
void PlanCache::download_deciding_inputs(const Bindings& bindings) const {
  const auto is_on_device = [](const Feed& feed) { return feed.on_device != nullptr; };
  if (std::ranges::none_of(bindings.inputs(), is_on_device)) return;
  std::unique_lock lock(entries_mutex_);
  const std::set<onnx::Slot> slots = deciding_slots_;
  lock.unlock();
  for (const onnx::Slot slot : slots) {
    if (const Feed* feed = bindings.feed(slot)) static_cast<void>(feed->host_data());
  }
}

PlanCache::Lookup PlanCache::look_up(const Request& request, bool may_renew) {
  const std::lock_guard lock(entries_mutex_);
  std::list<Entry>& entries = entries_[request.start];
  const auto entry = std::ranges::find_if(
      entries, [&](const Entry& each) { return each.plan->segment.fits(request.bindings); });
  if (entry == entries.end()) return {};
  entries.splice(entries.begin(), entries, entry);
  request.attempt.backoff = entry->backoff;
  if (!is_usable_by(request.attempt, *entry->plan)) return {};

  const bool has_expired = entry->expires != kNever && os::Clock::now() >= entry->expires;
  if (!has_expired || !may_renew) return {entry->plan};
  // Put the expiry off, so that no other call renews it too. If renewing throws, that is also when
  // it is next tried. On a copy of the backoff, since nothing has failed yet.
  Backoff backoff = entry->backoff;
  entry->expires = backoff.after_failure(kTimeToRenew);
  return {.plan = entry->plan, .must_renew = true};
}

PlanCache::PlanPtr PlanCache::renew(const Request& request, const PlanPtr& expired,
                                    const Cancellation& cancellation) {
  request.attempt.expired_plan = expired;
  try {
    return make(request, /*is_missing=*/false, cancellation);
  } catch (const Error&) {
    if (!is_usable_by(request.attempt, *expired)) throw;
    return expired;
  }
}

PlanCache::PlanPtr PlanCache::make(const Request& request, bool is_missing,
                                   const Cancellation& cancellation) {
  while (true) {
    try {
      Turn turn(planning_lock_, cancellation);
      turn.take();
      if (!is_missing) return make_and_store(request, turn);
      // Another call may have made it while this one waited.
      PlanPtr plan = look_up(request, /*may_renew=*/false).plan;
      if (!plan && !request.attempt.has_failed) plan = resize_and_store(request, turn);
      return plan ? plan : make_and_store(request, turn);
    } catch (const Interrupted&) {
      cancellation.check();  // If that passes, it was a fork, and the child starts again.
    }
  }
}

// Null if no family has the shapes.
PlanCache::PlanPtr PlanCache::resize_and_store(const Request& request, Turn& turn) try {
  std::vector<FamilyEntry> candidates;
  {
    const std::lock_guard lock(entries_mutex_);
    const std::list<FamilyEntry>& families = families_[request.start];
    candidates.assign(families.begin(), families.end());
  }
  for (const FamilyEntry& each : candidates) {
    if (each.family->has_lost_device() || os::Clock::now() >= each.expires) continue;
    std::optional<Plan> resized = each.family->plan_for(request.bindings, programs_, turn);
    if (!resized) continue;
    PlanPtr plan = std::make_shared<const Plan>(std::move(*resized));
    store(request, {plan, each.expires, request.attempt.backoff});
    store(request.start, each);
    return plan;
  }
  return nullptr;
} catch (const Failure&) {
  return nullptr;  // Planning from nothing retires a lost device, and names the node at fault.
}

PlanCache::PlanPtr PlanCache::make_and_store(const Request& request, Turn& turn) {
  Attempt& attempt = request.attempt;
  const Time began = os::Clock::now();
  Planned planned;
  try {
    planned = plan_around_losses(request, turn);
  } catch (const Error&) {
    turn.take_regardless();
    event_log_.record(chain_, nullptr);
    throw;
  }
  PlanPtr plan = std::make_shared<const Plan>(std::move(planned.plan));

  // It expires when a backend that it does without is worth another try: one that is cooling down
  // in the chain, or one that failed for these shapes alone.
  Time expires = planned.next_resume;
  if (plan->has_transient_fallback) {
    const os::Clock::duration cost = attempt.wasted_time + (os::Clock::now() - began);
    expires = std::min(expires, attempt.backoff.after_failure(cost));
  }
  turn.take_regardless();
  event_log_.record(chain_, plan.get());
  store(request, {plan, expires, attempt.backoff});
  if (planned.family) store(request.start, {planned.family, expires});
  chain_.close_unused();
  return plan;
}

// A device can be lost while a plan is compiled for it. Each round retires what has been lost, and
// plans on what is left.
Planned PlanCache::plan_around_losses(const Request& request, Turn& turn) {
  Attempt& attempt = request.attempt;
  turn.take();
  if (!attempt.has_failed) chain_.resume(os::Clock::now());
  for (std::size_t losses = 0;; ++losses) {
    const Time began = os::Clock::now();
    chain_.retire_lost(attempt.wasted_time);
    drop_all_on_lost_devices();
    // Better a fresh worker too early than no answer.
    if (attempt.may_resume_early && !chain_.has_usable()) {
      const bool has_resumed = chain_.resume(kNever);
      attempt.may_resume_early = !has_resumed;
    }

    try {
      Specialised specialised =
          specialising_(request.bindings, request.start, [&turn] { turn.yield(); });
      return make_plan(std::move(specialised), request.bindings, chain_, attempt.failed_devices,
                       programs_, turn);
    } catch (const Failure& failure) {
      turn.take();
      // Enough for each link to be lost before the early resume, and again after it.
      const std::size_t max_losses = 2 * chain_.reached().size();
      if (failure.status() != STEPDOWN_DEVICE_LOST || losses > max_losses) throw;
      attempt.note_failure(os::Clock::now() - began);
      if (options().strict) attempt.may_resume_early = false;  // There the loss is the answer.
    }
  }
}

// The plan that it replaces goes only now. Until the new one held them too, the old one may have
// been the last to hold the packed weights.
void PlanCache::store(const Request& request, Entry entry) {
  drop_if(request.start, [&](const Plan& plan) { return plan.segment.fits(request.bindings); });
  std::list<Entry> evicted;  // Declared first, and so destroyed without the lock.
  const std::lock_guard lock(entries_mutex_);
  for (const Segment::Input& input : entry.plan->segment.inputs) {
    if (input.values) deciding_slots_.insert(input.slot);
  }
  std::list<Entry>& entries = entries_[request.start];
  entries.push_front(std::move(entry));
  if (entries.size() > kMaxPlans) evicted.splice(evicted.end(), entries, std::prev(entries.end()));
}

// It comes first, whether it was there before or not. Those that have expired go.
void PlanCache::store(std::size_t start, FamilyEntry entry) {
  std::list<FamilyEntry> evicted;
  const std::lock_guard lock(entries_mutex_);
  std::list<FamilyEntry>& families = families_[start];
  move_entries_if(families, evicted, [&](const FamilyEntry& each) {
    return each.family == entry.family || os::Clock::now() >= each.expires;
  });
  families.push_front(std::move(entry));
  if (families.size() > kMaxFamilies)
    evicted.splice(evicted.end(), families, std::prev(families.end()));
}

void PlanCache::drop(const Plan& plan) {
  drop_if(plan.segment.start, [&](const Plan& cached) { return &cached == &plan; });
}

void PlanCache::drop_if(std::size_t start, const std::function<bool(const Plan&)>& test) {
  std::list<Entry> dropped;
  const std::lock_guard lock(entries_mutex_);
  move_entries_if(entries_[start], dropped, [&](const Entry& each) { return test(*each.plan); });
}

void PlanCache::drop_all_on_lost_devices() {
  std::list<Entry> plans;
  std::list<FamilyEntry> families;
  const std::lock_guard lock(entries_mutex_);
  for (auto& [start, entries] : entries_)
    move_entries_if(entries, plans, [](const Entry& each) { return each.plan->has_lost_device(); });
  for (auto& [start, entries] : families_) {
    move_entries_if(entries, families,
                    [](const FamilyEntry& each) { return each.family->has_lost_device(); });
  }
}

Snapshot PlanCache::snapshot() const {
  Snapshot snapshot = event_log_.snapshot();
  const std::lock_guard lock(entries_mutex_);
  for (const auto& [start, entries] : entries_) {
    if (!entries.empty()) snapshot.plans.push_back(entries.front().plan);
  }
  return snapshot;
}

}  // namespace stepdown::core
