#include "core/session/executor_pool.hpp"

#include <thread>

namespace stepdown::core {

ExecutorPool::Lease::Lease(ExecutorPool& pool, std::size_t max_runs,
                           const Cancellation& cancellation)
    : pool_(pool) {
  std::list<Executor> surplus;  // Declared first, and so destroyed without the lock.
  std::unique_lock lock(pool.mutex_);
  // The threads that held leases are not in a forked child.
  if (pool.generation_ != os::generation()) {
    pool.generation_ = os::generation();
    pool.leased_ = 0;
  }
  while (pool.leased_ >= max_runs) {
    lock.unlock();
    cancellation.check();
    {
      const os::OutOfCall out;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    lock.lock();
  }
  if (pool.idle_.empty()) pool.idle_.emplace_back();
  held_.splice(held_.end(), pool.idle_, pool.idle_.begin());
  ++pool.leased_;
  // Idle ones hold memory too.
  while (pool.idle_.size() > max_runs - pool.leased_)
    surplus.splice(surplus.end(), pool.idle_, pool.idle_.begin());
}

ExecutorPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), held_);
  if (pool_.leased_ > 0) --pool_.leased_;
}

void ExecutorPool::Lease::discard() {
  std::list<Executor> discarded = std::exchange(held_, {});
  const std::lock_guard lock(pool_.mutex_);
  discarded.splice(discarded.end(), pool_.idle_);
}

}  // namespace stepdown::core
