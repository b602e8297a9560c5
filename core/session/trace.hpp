// What a session did and when, in Chrome's trace format. Safe from many threads.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/session/event_log.hpp"

namespace stepdown::core {

class Trace {
 public:
  static constexpr std::size_t kMaxSpans = 1'000'000;

  struct Span {
    const char* category;
    std::string name;
    Time start;
    Time end;
    std::string backend{};
    std::string detail{};  // A kernel's own name.
    std::uint64_t bytes = 0;
    std::int64_t thread = 0;
  };

  [[nodiscard]] bool is_on() const { return on_; }
  void start();
  void add(std::vector<Span> spans);  // Of the calling thread.

  // Ends the recording, and hands it over with the session's step downs, as JSON. If memory runs
  // out, here or in `take`, it is kept for the next call.
  void stop(const std::deque<Event>& events, const std::function<void(const std::string&)>& take);

 private:
  [[nodiscard]] std::string json(const std::deque<Event>& events) const;  // Under the lock.

  std::atomic<bool> on_ = false;
  std::mutex mutex_;  // Guards the rest.
  Time started_ = os::Clock::now();
  std::deque<Span> spans_;
  std::size_t dropped_ = 0;
};

// Adds a span for its own life, if the trace is on.
class Traced {
 public:
  Traced(Trace& trace, const char* name)
      : trace_(trace), name_(name), start_(trace.is_on() ? os::Clock::now() : kNever) {}
  Traced(const Traced&) = delete;
  Traced& operator=(const Traced&) = delete;
  ~Traced();

 private:
  Trace& trace_;
  const char* name_;
  Time start_;
};

}  // namespace stepdown::core
