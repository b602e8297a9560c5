// The host's end of a worker that runs isolated backends. Safe from many threads. Once the worker
// has died or hung, every call throws the same Failure of class STEPDOWN_DEVICE_LOST.
#pragma once

#include <list>
#include <mutex>

#include "core/isolation/protocol.hpp"
#include "core/os/process.hpp"

namespace stepdown::core::isolation {

class Watch;

class Worker {
 public:
  using Log = std::function<void(const LogLine&)>;

  // A worker that shows no progress for `patience` seconds is killed. `log` is called by the thread
  // that is waiting for it.
  Worker(const os::Path& program, double patience, Log log);

  // Its memory, as a domain that no other worker has.
  [[nodiscard]] const std::string& domain() const { return domain_; }
  [[nodiscard]] bool is_usable();

  // The use of one channel. Each has a thread in the worker, so a new one is made only if all are
  // in use.
  class Line {
   public:
    explicit Line(Worker& worker);
    Line(const Line&) = delete;
    Line& operator=(const Line&) = delete;
    ~Line();

    [[nodiscard]] os::Channel& channel() const { return *held_.front(); }

    // Throws what the worker reports. `should_stop` is asked while it works.
    Response ask(Request request, const std::function<bool()>& should_stop = {}) const;

   private:
    [[noreturn]] void fail(const Watch& watch) const;
    Response receive(const Watch& watch, const os::Channel::Patience& patience) const;

    Worker& worker_;
    std::list<std::unique_ptr<os::Channel>> held_;
  };

  Response ask(Request request) { return Line(*this).ask(std::move(request)); }

  // Ends the worker, which has died unless `reason` says otherwise.
  [[noreturn]] void fail(std::optional<Reason> reason = {});

 private:
  // The same, when the host has no memory. The worker is ended before anything is allocated.
  [[noreturn]] void fail_for_lack_of_memory();

  std::unique_ptr<os::Child> child_;
  std::string domain_;
  double patience_;
  Log log_;
  unsigned generation_ = os::generation();

  std::mutex mutex_;  // Guards the rest.
  std::list<std::unique_ptr<os::Channel>> idle_;
  std::optional<Reason> death_;
  Reason death_without_memory_;  // Made in advance.
};

}  // namespace stepdown::core::isolation
