#include "core/session/executor_pool.hpp"

#include <thread>

namespace stepdown::core {

ExecutorPool::Lease::Lease(ExecutorPool& pool, std::size_t most, const Cancellation& cancellation)
    : pool_(pool) {
  std::list<Executor> surplus;
  std::unique_lock lock(pool.mutex_);
  // The threads that had loans are not in a forked child.
  if (std::exchange(pool.generation_, os::generation()) != os::generation()) pool.lent_ = 0;
  while (pool.lent_ >= most) {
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
  ++pool.lent_;
  while (pool.idle_.size() > most - pool.lent_)
    surplus.splice(surplus.end(), pool.idle_, pool.idle_.begin());
}

ExecutorPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), held_);
  if (pool_.lent_ > 0) --pool_.lent_;
}

void ExecutorPool::Lease::discard() {
  std::list<Executor> discarded = std::exchange(held_, {});
  const std::lock_guard lock(pool_.mutex_);
  discarded.splice(discarded.end(), pool_.idle_);
}

}  // namespace stepdown::core
