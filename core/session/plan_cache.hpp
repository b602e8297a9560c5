// The plans of a session, one for each segment of the model and set of input shapes. For a call,
// the plan for its shapes is in one of these states:
//
//   missing   There is none, or the call can't use it: one of its devices is lost, or has failed
//             in this call. The call resizes one from a family that has its shapes, or else plans
//             from nothing, which founds a new family. Calls that plan at once take turns.
//   final     It is the best that the chain can do, and is used until it is evicted or fails.
//   fallback  It does without a backend that may recover. It is used as it is until it expires.
//   expired   The first call to see that plans again, and so tries that backend. Other calls go on
//             with the fallback meanwhile, and so does this one if planning fails.
//
// Safe from many threads.
#pragma once

#include <list>

#include "core/plan/planner.hpp"
#include "core/session/attempt.hpp"
#include "core/session/event_log.hpp"

namespace stepdown::core {

class PlanCache {
 public:
  // For each segment. Beyond that, the one that was used longest ago is evicted.
  static constexpr std::size_t kMaxPlans = 64;
  static constexpr std::size_t kMaxFamilies = 8;

  PlanCache(const Options& options, Specialising specialising);

  [[nodiscard]] const Options& options() const { return chain_.options(); }
  // The hardware's memory domain of the device that the session chose when it was opened.
  [[nodiscard]] const std::string& first_domain() const { return first_domain_; }

  // For the segment that begins at the model's node `start`. May run the host's callbacks.
  std::shared_ptr<const Plan> get(const Bindings& bindings, std::size_t start, Attempt& attempt,
                                  const Cancellation& cancellation);

  // For one that has failed. Runs that are under way keep it.
  void drop(const Plan& plan);

  // Never waits for a compilation.
  [[nodiscard]] Snapshot snapshot() const;

  // Passes on what the plugins have written. This runs the host's code.
  void deliver_log() const { chain_.log().deliver(); }

 private:
  using PlanPtr = std::shared_ptr<const Plan>;

  struct Request {
    const Bindings& bindings;
    std::size_t start;
    Attempt& attempt;
  };

  struct Entry {
    PlanPtr plan;
    Time expires;  // kNever for a final plan.
    Backoff backoff;
  };

  struct Lookup {
    PlanPtr plan{};           // Null if it is missing.
    bool must_renew = false;  // It has expired, and this call is the one to replace it.
  };

  struct FamilyEntry {
    std::shared_ptr<const Family> family;
    Time expires;  // As its plans do.
  };

  void download_deciding_inputs(const Bindings& bindings) const;
  Lookup look_up(const Request& request, bool may_renew);
  PlanPtr renew(const Request& request, const PlanPtr& expired, const Cancellation& cancellation);
  PlanPtr make(const Request& request, bool is_missing, const Cancellation& cancellation);
  PlanPtr resize_and_store(const Request& request, Turn& turn);
  PlanPtr make_and_store(const Request& request, Turn& turn);
  Planned plan_around_losses(const Request& request, Turn& turn);

  void store(const Request& request, Entry entry);
  void store(std::size_t start, FamilyEntry entry);
  void drop_if(std::size_t start, const std::function<bool(const Plan&)>& test);
  void drop_all_on_lost_devices();

  Specialising specialising_;
  EventLog event_log_;

  PlanningLock planning_lock_;  // Guards the chain. Taken before `entries_mutex_`.
  Chain chain_;
  ProgramCache programs_;
  std::string first_domain_;

  // Is never held over a call to a plugin, which destroying a plan or a family is.
  mutable std::mutex entries_mutex_;
  // Both by where they start; last used first.
  std::map<std::size_t, std::list<Entry>> entries_;
  std::map<std::size_t, std::list<FamilyEntry>> families_;
  std::set<onnx::Slot> deciding_slots_;  // Whose values some plan was made for.
};

}  // namespace stepdown::core
