#include "plugins/cpu/threads/parallel.hpp"

#include <algorithm>
#include <utility>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/system/system.hpp"
#include "plugins/cpu/threads/thread_pool.hpp"

namespace stepdown::cpu {
namespace {

// The pools that no thread has borrowed. Neither they nor this list are ever destroyed.
struct IdlePools {
  std::mutex mutex;
  std::vector<ThreadPool*> pools;
  IdlePools* before_fork = nullptr;  // Only so that leak checkers can reach it.
};

// A forked child has none of the pools' threads, so it starts a new list.
IdlePools*& idle_pools() {
  static IdlePools* list = [] {
    in_forked_children([] { idle_pools() = new IdlePools{{}, {}, idle_pools()}; });
    return new IdlePools();
  }();
  return list;
}

// What a thread's ThreadScope has set.
struct ScopeState {
  Threads threads;
  ThreadPool* pool = nullptr;
  IdlePools* lender = nullptr;  // Of `pool`.
};
thread_local ScopeState current_scope;

// A pool is borrowed only when there is work for it, so that a small model starts no thread.
ThreadPool& borrowed_pool() {
  IdlePools& idle = *idle_pools();
  if (current_scope.lender == &idle) return *current_scope.pool;

  const int count = current_scope.threads.count;
  const std::lock_guard lock(idle.mutex);
  // The one that was returned last may still be awake.
  const auto found = std::find_if(idle.pools.rbegin(), idle.pools.rend(),
                                  [&](const ThreadPool* pool) { return pool->count() == count; });
  current_scope.pool = found != idle.pools.rend() ? *found : new ThreadPool(count);
  current_scope.lender = &idle;
  std::erase(idle.pools, current_scope.pool);
  return *current_scope.pool;
}

Size count_pieces(Size items, Size work_each, int threads) {
  const double work = static_cast<double>(items) * static_cast<double>(work_each);
  const auto most = static_cast<double>(std::min(items, threads * kPiecesPerThread));
  return static_cast<Size>(std::min(most, work / kMinPieceWork));
}

}  // namespace

ThreadScope::ThreadScope(Threads threads) { current_scope.threads = threads; }

ThreadScope::~ThreadScope() {
  const ScopeState ended = std::exchange(current_scope, {});
  if (ended.pool == nullptr) return;
  const std::lock_guard lock(ended.lender->mutex);
  ended.lender->pools.push_back(ended.pool);
}

void run_in_parallel(Size count, Size work_each, LoopBody body) {
  const Threads threads = current_scope.threads;
  const Size pieces = count_pieces(count, work_each, threads.count);
  if (threads.count == 1 || pieces < 2) return body({0, count}, 0);

  ThreadPool* pool = threads.library_loop == nullptr ? &borrowed_pool() : nullptr;
  current_scope.threads = Threads();  // For the loops inside this one.
  if (pool != nullptr) {
    pool->run(count, pieces, body);
  } else {
    threads.library_loop(
        pieces, [&](Size piece, int thread) { body(part_of(count, piece, pieces), thread); });
  }
  current_scope.threads = threads;
}

}  // namespace stepdown::cpu
