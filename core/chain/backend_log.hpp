// The lines that a session's plugins write, on their way to the user. Safe from many threads.
//
// A plugin writes while the core holds locks, or on a thread of its own, and the host's callback
// may run at neither. So lines for a callback wait here until the call that caused them ends. Those
// for standard error are printed at once, and so survive a crash.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/options/options.hpp"

namespace stepdown::core {

class BackendLog {
 public:
  explicit BackendLog(MessageSink sink) : sink_(std::move(sink)) {}

  void write(const std::string& device, const std::string& text);
  // Call it without a lock: this runs the host's code.
  void deliver();

 private:
  struct Line {
    std::string device;
    std::string text;
  };

  MessageSink sink_;
  std::atomic<bool> has_lines_ = false;
  std::mutex mutex_;  // Guards the rest.
  std::vector<Line> waiting_;
};

}  // namespace stepdown::core
