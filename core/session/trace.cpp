#include "core/session/trace.hpp"

#include <fmt/format.h>

#include "core/base/json.hpp"
#include "core/os/environment.hpp"

namespace stepdown::core {

void Trace::start() {
  const std::lock_guard lock(mutex_);
  if (!on_.exchange(true)) started_ = os::Clock::now();
}

void Trace::add(std::vector<Span> spans) {
  const std::int64_t thread = os::thread_number();
  const std::lock_guard lock(mutex_);
  for (Span& span : spans) {
    span.thread = thread;
    if (on_ && spans_.size() < kMaxSpans) {
      spans_.push_back(std::move(span));
    } else if (on_) {
      ++dropped_;
    }
  }
}

std::string Trace::stop(const std::deque<Event>& events) {
  std::unique_lock lock(mutex_);
  on_ = false;
  const std::deque<Span> spans = std::exchange(spans_, {});
  const std::size_t dropped = std::exchange(dropped_, 0);
  const Time started = started_;
  lock.unlock();

  const auto microseconds = [](os::Clock::duration time) {
    return std::max(std::chrono::duration<double, std::micro>(time).count(), 0.0);
  };
  std::string text;
  const auto append = [&](const Json::Members& event) {
    text += text.empty() ? "\n" : ",\n";
    text += Json::object(event).text();
  };
  for (const Span& span : spans) {
    Json::Members details;
    if (!span.backend.empty()) details.emplace_back("backend", span.backend);
    if (!span.detail.empty()) details.emplace_back("kernel", span.detail);
    if (span.bytes != 0) details.emplace_back("bytes", span.bytes);
    append({{"name", span.name},
            {"cat", span.category},
            {"ph", "X"},
            {"ts", microseconds(span.start - started)},
            {"dur", microseconds(span.end - span.start)},
            {"pid", 1},
            {"tid", span.thread},
            {"args", Json::object(details)}});
  }
  // Earlier ones stand at the start: they explain where the kernels ran.
  for (const Event& event : events) {
    append(
        {{"name", fmt::format("{} to {}", event.from, event.to)},
         {"cat", "step down"},
         {"ph", "i"},
         {"s", "p"},
         {"ts", microseconds(event.when - started)},
         {"pid", 1},
         {"tid", 0},
         {"args", Json::object({{"code", event.reason.code}, {"reason", event.reason.line()}})}});
  }
  return fmt::format(R"({{"traceEvents":[{}],"otherData":{{"dropped":{}}}}})", text, dropped);
}

Traced::~Traced() {
  try {
    if (start_ != kNever) trace_.add({{"call", name_, start_, os::Clock::now()}});
  } catch (const std::bad_alloc&) {
    return;
  }
}

}  // namespace stepdown::core
