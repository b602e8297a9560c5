// Talking to another program, without relying on anything in the host: its signals, its
// standard streams and its other threads may be in any state.
#pragma once

#include <chrono>
#include <functional>

#include "core/os/channel.hpp"
#include "core/os/file.hpp"
#include "core/os/fork.hpp"

namespace stepdown::core::os {

using Clock = std::chrono::steady_clock;

inline Clock::time_point deadline_in(double seconds) {
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

extern const std::string_view kProgramSuffix;

struct Reply {
  std::string text;  // All that the program printed, or the last few MiB of it.
  bool timed_out = false;

  void add(std::string_view more) {
    constexpr std::size_t kMaxLength = std::size_t{8} << 20;
    if (text.size() > kMaxLength) text.erase(0, kMaxLength / 2);
    text += more;
  }
};

// A spawned program, whose standard streams are one socket or pipe.
class Child {
 public:
  // Throws std::system_error if it can't be started.
  explicit Child(const Path& program);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Ends it, but never waits for long: a process that is stuck in a driver may be unkillable.
  ~Child();

  // Writes `question`, and reads until `is_whole` accepts what has come, the program ends, or the
  // deadline passes.
  Reply ask(const std::string& question, Clock::time_point deadline,
            const std::function<bool(std::string_view)>& is_whole) const;

  [[nodiscard]] std::unique_ptr<Channel> connect() const {
    return Channel::offer(socket_, process_);
  }

  // Tells it that nobody is listening any more.
  void hang_up() const;

 private:
  Native socket_ = -1;
  Native process_ = 0;
  [[maybe_unused]] Native group_ = 0;  // On Windows, what ends it with all that it started.
  unsigned generation_ = generation();
};

}  // namespace stepdown::core::os
