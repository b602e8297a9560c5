// What a session has to tell: step downs for its report, and lines for the user. Safe from many
// threads.
#pragma once

#include <mutex>

#include "core/plan/plan.hpp"

namespace stepdown::core {

struct Event {
  std::string time;
  std::string from;
  std::string to;
  Reason reason;
  Time when = os::Clock::now();
};

// What a report is made of.
struct Snapshot {
  std::vector<std::shared_ptr<const Plan>> plans;  // The latest of each segment.
  std::vector<Decline> chain;  // Every backend reached, in order; no reason if it is usable.
  std::deque<Event> events;
};

class EventLog {
 public:
  static constexpr std::size_t kMaxEvents = 100;

  explicit EventLog(MessageSink sink) : sink_(std::move(sink)) {}

  // Takes the chain's news, and the fallback reasons of a plan that was just made, if any.
  void record(Chain& chain, const Plan* plan);

  // Passes on the lines that are waiting. Call it without a lock: this runs the host's code.
  void deliver_messages();

  [[nodiscard]] Snapshot snapshot() const;

 private:
  struct Message {
    std::string line;
    Reason reason;
  };

  void record_notice(const Notice& notice, const std::string& to);

  MessageSink sink_;
  mutable std::mutex mutex_;  // Guards the rest.
  Snapshot state_;
  std::set<std::string> told_;  // A backend's id and a reason's code, joined.
  std::vector<Message> undelivered_;
};

}  // namespace stepdown::core
