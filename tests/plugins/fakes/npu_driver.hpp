// The memory and the queues of the flawed_npu plugin.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include <stepdown/plugin.hpp>

#include "tests/plugins/fakes/flaw.hpp"

namespace npu {

inline constexpr std::uint64_t kMemoryBytes = 512 << 20;

inline std::atomic<std::uint64_t> bytes_in_use = 0;

// As on a real device, the memory is no part of the heap. What a leak leaves behind is only
// counted, unless the flaw is to leave it mapped.
inline std::byte* allocate(std::uint64_t bytes) {
  constexpr std::uint64_t kHeader = 4096;
  if (bytes > kMemoryBytes - bytes_in_use) throw std::bad_alloc();
  void* mapped =
      ::mmap(nullptr, kHeader + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  *static_cast<std::uint64_t*>(mapped) = bytes;
  bytes_in_use += bytes;
  return static_cast<std::byte*>(mapped) + kHeader;
}

inline void release(std::byte* memory, bool leaks) {
  constexpr std::uint64_t kHeader = 4096;
  const std::uint64_t bytes = *reinterpret_cast<std::uint64_t*>(memory - kHeader);
  const bool is_large = bytes == 4 << 20 && leaks;  // Or it would run out in an earlier check.
  if (!is_large) bytes_in_use -= bytes;
  if (bytes != 4 << 20 || !has("stays_mapped")) ::munmap(memory - kHeader, kHeader + bytes);
}

// A thread does its work in order.
class Queue {
 public:
  using Work = std::function<void()>;

  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    push({});
    thread_.join();
  }

  // Empty work ends the thread.
  void push(Work work) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(work));
    ++unfinished_;
    changed_.notify_all();
  }

  // All but the last `left` pieces.
  void finish(std::size_t left = 0) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return unfinished_ <= left; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      const Work work = std::move(waiting_.front());
      waiting_.pop_front();
      if (!work) return;
      lock.unlock();
      work();
      lock.lock();
      --unfinished_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Work> waiting_;
  std::size_t unfinished_ = 0;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace npu
