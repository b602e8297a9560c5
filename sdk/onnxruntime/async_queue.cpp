#include "sdk/onnxruntime/async_queue.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace stepdown::ort {
namespace {

class AsyncQueue {
 public:
  void push(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    // The thread comes first, so that a task is not left waiting if it can't be started.
    if (threads_ < max_threads_) {
      std::thread([this] { work(); }).detach();
      ++threads_;
    }
    waiting_.push_back(std::move(task));
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      const std::function<void()> task = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
    --threads_;
  }

  // With two or more, a callback may wait for another run.
  const unsigned max_threads_ = std::max(2U, std::thread::hardware_concurrency());
  std::mutex mutex_;
  unsigned threads_ = 0;
  std::deque<std::function<void()>> waiting_;
};

}  // namespace

void run_in_background(std::function<void()> task) {
  // Never destroyed, since a thread may still be returning when the process exits.
  static auto* const queue = new AsyncQueue();
  queue->push(std::move(task));
}

}  // namespace stepdown::ort
