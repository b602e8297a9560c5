// The plans of a session: kept, made, and made again around what has failed. Safe from many
// threads.
#pragma once

#include <list>

#include "core/session/cancellation.hpp"
#include "core/session/event_log.hpp"

namespace stepdown::core {

// What one call has met so far.
struct Attempt {
  FailedDevices failed_devices;
  os::Clock::duration wasted{};
  bool retried_early = false;  // It has cut a backend's rest short, which it may do once.
  Backoff backoff;             // Of the plan for its shapes.
  // The provisional plan that it is trying to better, kept so that its weights are.
  std::shared_ptr<const Plan> fallback;
};

class PlanCache {
 public:
  static constexpr std::size_t kMax = 64;  // That start at one node.

  PlanCache(const Options& options, Specialising specialising);

  [[nodiscard]] const Options& options() const { return chain_.options(); }

  // One that uses no device that is lost, or barred by the attempt.
  std::shared_ptr<const Plan> get(const Bindings& bindings, std::size_t start, Attempt& attempt,
                                  const Cancellation& cancellation);

  // For one that has failed.
  void drop(const Plan& plan);

  // Never waits for a compilation.
  [[nodiscard]] Snapshot snapshot() const;

 private:
  struct Entry {
    std::shared_ptr<const Plan> plan;
    Time expires;  // When a backend that it does without is worth another try.
    Backoff backoff;
  };

  std::shared_ptr<const Plan> find(const Bindings& bindings, std::size_t start, Attempt& attempt);
  std::shared_ptr<const Plan> make(const Bindings& bindings, std::size_t start, Attempt& attempt);
  Plan make_around_losses(const Bindings& bindings, std::size_t start, Attempt& attempt);
  // Among those that start there, or among all.
  void drop_if(std::optional<std::size_t> start, const std::function<bool(const Plan&)>& test);

  Specialising specialising_;
  EventLog event_log_;

  std::mutex planning_;  // Guards the chain. Taken before `mutex_`.
  Chain chain_;

  mutable std::mutex mutex_;  // Guards the entries, and is never held over a call to a plugin.
  std::map<std::size_t, std::list<Entry>> entries_;  // By where they start, latest first.
};

}  // namespace stepdown::core
