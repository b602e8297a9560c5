// The executors of a session, one for each run under way. Safe from many threads.
#pragma once

#include <list>

#include "core/session/executor.hpp"

namespace stepdown::core {

class ExecutorPool {
 public:
  class Lease {
   public:
    // Waits while `max_runs` runs are under way, since one more would not fit in memory.
    Lease(ExecutorPool& pool, std::size_t max_runs, const Cancellation& cancellation);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Executor* operator->() { return &held_.front(); }

    // After a failure: frees this one's memory and that of the idle ones.
    void discard();

   private:
    ExecutorPool& pool_;
    std::list<Executor> held_;
  };

 private:
  std::mutex mutex_;  // Is never held over a call to a plugin.
  std::list<Executor> idle_;
  std::size_t leased_ = 0;
  unsigned generation_ = os::generation();
};

}  // namespace stepdown::core
