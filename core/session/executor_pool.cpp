#include "core/session/executor_pool.hpp"

#include <thread>

namespace stepdown::core {
namespace {

constexpr std::chrono::microseconds kTurnPollTime{200};
// Less than this isn't worth giving back, and getting again.
constexpr std::uint64_t kAlwaysKeptBytes = std::uint64_t{4} << 20;
// More than this is kept only from the second request that needs it.
constexpr std::uint64_t kHugeBytes = std::uint64_t{64} << 20;
constexpr std::uint64_t kRecentRequests = 64;

std::uint64_t arena_bytes(const Plan& plan) {
  std::uint64_t bytes = 0;
  for (const Arena& arena : plan.schedule.arenas) bytes += arena.bytes;
  return bytes;
}

}  // namespace

ExecutorPool::Request::~Request() {
  Entries dropped;
  const std::lock_guard lock(pool_.mutex_);
  const bool is_unusual = pool_.note_request(bytes_);
  pool_.drop_oversized(is_unusual ? std::optional(bytes_) : std::nullopt, dropped);
}

ExecutorPool::Lease::Lease(Request& request, const Plan& plan, const Cancellation& cancellation)
    : pool_(request.pool_) {
  Entries dropped;  // Declared first, and so destroyed without the lock.
  std::unique_lock lock(pool_.mutex_);
  pool_.wait_for_turn(lock, plan.memory_share, cancellation);
  if (pool_.idle_.empty()) pool_.idle_.emplace_back();
  held_.splice(held_.end(), pool_.idle_, pool_.idle_.begin());

  Entry& entry = held_.front();
  const std::uint64_t bytes = arena_bytes(plan);
  entry.share = std::max(entry.share, plan.memory_share);
  entry.bytes = std::max(entry.bytes, bytes);
  if (2 * bytes >= entry.bytes) entry.last_needed = pool_.requests_;
  request.bytes_ = std::max(request.bytes_, bytes);

  share_ = entry.share;
  generation_ = pool_.generation_;
  pool_.leased_share_ += share_;
  ++pool_.leases_;
  pool_.drop_idle_over_budget(dropped);
}

ExecutorPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  if (generation_ == pool_.generation_) {
    --pool_.leases_;
    pool_.leased_share_ = pool_.leases_ == 0 ? 0 : pool_.leased_share_ - share_;
  }
  pool_.idle_.splice(pool_.idle_.begin(), held_);
}

void ExecutorPool::Lease::discard() {
  Entries dropped = std::exchange(held_, {});
  const std::lock_guard lock(pool_.mutex_);
  dropped.splice(dropped.end(), pool_.idle_);
}

void ExecutorPool::wait_for_turn(std::unique_lock<std::mutex>& lock, double share,
                                 const Cancellation& cancellation) {
  const std::uint64_t arrival = ++arrivals_;
  while (true) {
    forget_leases_after_fork();
    const bool is_next = waiting_.empty() || *waiting_.begin() >= arrival;
    if (is_next && has_room_for(share)) break;
    waiting_.insert(arrival);

    // It polls, since only the host's callback can tell that it is cancelled.
    lock.unlock();
    const bool is_cancelled = cancellation.should_stop();
    if (!is_cancelled) {
      const os::OutOfCall out;
      std::this_thread::sleep_for(kTurnPollTime);
    }
    lock.lock();
    if (is_cancelled) {
      waiting_.erase(arrival);
      cancellation.check();  // It throws, and asks the host no more.
    }
  }
  waiting_.erase(arrival);
}

// The threads that held leases, or waited for them, are not in a forked child.
void ExecutorPool::forget_leases_after_fork() {
  if (generation_ == os::generation()) return;
  generation_ = os::generation();
  leases_ = 0;
  leased_share_ = 0;
  waiting_.clear();
}

bool ExecutorPool::has_room_for(double share) const {
  return leases_ == 0 || leased_share_ + share <= 1;
}

bool ExecutorPool::note_request(std::uint64_t bytes) {
  ++requests_;
  if (requests_ - last_large_request_ > kRecentRequests) large_bytes_ = 0;
  const bool is_unusual = bytes > std::max(kHugeBytes, 2 * large_bytes_);
  if (2 * bytes >= large_bytes_) last_large_request_ = requests_;
  large_bytes_ = std::max(large_bytes_, bytes);
  return is_unusual;
}

// Idle ones hold memory too.
void ExecutorPool::drop_idle_over_budget(Entries& dropped) {
  double total = leased_share_;
  auto first_dropped = idle_.begin();
  while (first_dropped != idle_.end() && total + first_dropped->share <= 1) {
    total += first_dropped->share;
    ++first_dropped;
  }
  dropped.splice(dropped.end(), idle_, first_dropped, idle_.end());
}

void ExecutorPool::drop_oversized(std::optional<std::uint64_t> unusual_bytes, Entries& dropped) {
  for (auto entry = idle_.begin(); entry != idle_.end();) {
    const auto next = std::next(entry);
    const bool is_unusual = unusual_bytes && entry->bytes >= *unusual_bytes;
    const bool is_stale = requests_ - entry->last_needed > kRecentRequests;
    if (is_unusual || (is_stale && entry->bytes > kAlwaysKeptBytes))
      dropped.splice(dropped.end(), idle_, entry);
    entry = next;
  }
}

}  // namespace stepdown::core
