// The executors of a session, one for each run under way. Safe from many threads.
//
// Runs that wouldn't fit in memory together wait, and start in the order in which they came. So a
// large one isn't overtaken for ever by small ones.
//
// An executor keeps its memory for the next request, with two exceptions. After a request that is
// far larger than the recent ones it goes at once, in case that request stays the only one. And one
// goes once the session's recent requests have all managed with half of it.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "core/os/fork.hpp"
#include "core/session/executor.hpp"

namespace stepdown::core {

class ExecutorPool {
  struct Entry {
    Executor executor;
    // The most that any of its runs took: as a Plan's `memory_share`, and in bytes.
    double share = 0;
    std::uint64_t bytes = 0;
    std::uint64_t last_needed = 0;  // The last request that took half of those bytes.
  };
  using Entries = std::list<Entry>;

 public:
  // One call of the host's. It takes a lease for each segment, turn of a loop and retry.
  class Request {
   public:
    explicit Request(ExecutorPool& pool) : pool_(pool) {}
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    ~Request();

   private:
    friend ExecutorPool;
    ExecutorPool& pool_;
    std::uint64_t bytes_ = 0;  // Of its largest run.
  };

  class Lease {
   public:
    // Waits for its turn.
    Lease(Request& request, const Plan& plan, const Cancellation& cancellation);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Executor* operator->() { return &held_.front().executor; }

    // After a failure: frees this one's memory and that of the idle ones.
    void discard();

   private:
    ExecutorPool& pool_;
    Entries held_;
    double share_ = 0;  // What it counts for in the pool's `leased_share_`.
    unsigned generation_ = 0;
  };

 private:
  // All of these need the lock. Entries that they let go are moved to `dropped`, to be destroyed
  // without it.
  void wait_for_turn(std::unique_lock<std::mutex>& lock, double share,
                     const Cancellation& cancellation);
  void forget_leases_after_fork();
  [[nodiscard]] bool has_room_for(double share) const;
  bool note_request(std::uint64_t bytes);  // Returns whether it is far larger than the recent ones.
  void drop_idle_over_budget(Entries& dropped);
  void drop_oversized(std::optional<std::uint64_t> unusual_bytes, Entries& dropped);

  std::mutex mutex_;  // Is never held over a call to a plugin.
  Entries idle_;      // Last used first.
  std::size_t leases_ = 0;
  double leased_share_ = 0;
  std::uint64_t arrivals_ = 0;       // Numbers the runs.
  std::set<std::uint64_t> waiting_;  // By those numbers.
  std::uint64_t requests_ = 0;       // Counts those that have ended.
  // What the largest recent request took, and the last one that took half as much.
  std::uint64_t large_bytes_ = 0;
  std::uint64_t last_large_request_ = 0;
  unsigned generation_ = os::generation();
};

}  // namespace stepdown::core
