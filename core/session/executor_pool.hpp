// The executors of a session, one for each run under way. Safe from many threads.
#pragma once

#include <list>

#include "core/session/executor.hpp"

namespace stepdown::core {

class Executors {
 public:
  class Loan {
   public:
    // Waits while `most` runs are under way, since one more would not fit in memory.
    Loan(Executors& pool, std::size_t most, const Control& control);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    Executor* operator->() { return &held_.front(); }

    // After a failure: frees this one's memory and that of the idle ones.
    void discard();

   private:
    Executors& pool_;
    std::list<Executor> held_;
  };

 private:
  std::mutex mutex_;  // Is never held over a call to a plugin.
  std::list<Executor> idle_;
  std::size_t lent_ = 0;
  unsigned generation_ = os::generation();
};

}  // namespace stepdown::core
