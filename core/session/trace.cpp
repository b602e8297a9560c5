#include "core/session/trace.hpp"

#include <fmt/format.h>

#include "core/base/json.hpp"
#include "core/os/environment.hpp"

namespace stepdown::core {

void Trace::start() {
  const std::lock_guard lock(mutex_);
  if (!on_.exchange(true) && spans_.empty()) started_ = os::Clock::now();
}

void Trace::add(std::vector<Span> spans) {
  if (!on_) return;  // Rather than wait for `stop` to write its text.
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

void Trace::stop(const std::deque<Event>& events,
                 const std::function<void(const std::string&)>& take) {
  const std::lock_guard lock(mutex_);
  on_ = false;
  take(json(events));
  spans_.clear();
  dropped_ = 0;
}

std::string Trace::json(const std::deque<Event>& events) const {
  const auto microseconds = [](os::Clock::duration time) {
    return std::max(std::chrono::duration<double, std::micro>(time).count(), 0.0);
  };
  std::string text;
  const auto append = [&](const Json::Members& event) {
    text += text.empty() ? "\n" : ",\n";
    text += Json::object(event).text();
  };
  for (const Span& span : spans_) {
    Json::Members details;
    if (!span.backend.empty()) details.emplace_back("backend", span.backend);
    if (!span.detail.empty()) details.emplace_back("kernel", span.detail);
    if (span.bytes != 0) details.emplace_back("bytes", span.bytes);
    append({{"name", span.name},
            {"cat", span.category},
            {"ph", "X"},
            {"ts", microseconds(span.start - started_)},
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
         {"ts", microseconds(event.when - started_)},
         {"pid", 1},
         {"tid", 0},
         {"args", Json::object({{"code", event.reason.code}, {"reason", event.reason.line()}})}});
  }
  return fmt::format(R"({{"traceEvents":[{}],"otherData":{{"dropped":{}}}}})", text, dropped_);
}

Traced::~Traced() {
  try {
    if (start_ != kNever) trace_.add({{"call", name_, start_, os::Clock::now()}});
  } catch (const std::bad_alloc&) {
    return;
  }
}

}  // namespace stepdown::core
