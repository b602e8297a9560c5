// The other end of process.hpp, for stepdown-worker and check-plugin. Never call these in a host:
// they start processes, change how signals are handled, and exit.
#pragma once

#include <system_error>
#include <vector>

#include "core/os/process.hpp"

namespace stepdown::core::os {

// Drops the host's files that came along, and reads standard input until `is_whole` accepts it.
// Nothing if it ends first, or is a terminal.
std::optional<std::string> receive_question(const std::function<bool(std::string_view)>& is_whole);

void send_answer(std::string_view answer);

// A way to the host that jobs inherit, for Channel::accept.
Native door_to_host();

// How a job's process ended, and what it left.
struct Outcome {
  enum End { kExited, kSignalled, kTimedOut, kNotStarted } end = kNotStarted;
  int number = 0;                 // The exit status, or the signal or exception.
  std::error_code start_error{};  // Why it was not started.
  std::string sent{};             // Through its private channel.
  std::string output{};           // The last of what it printed.

  static constexpr std::size_t kKeptSent = std::size_t{2} << 20;
  static constexpr std::size_t kKeptOutput = 4096;
};

using Send = std::function<void(std::string_view)>;
using Performer = void (*)(const std::string& job, const Send& send);

// Comes first in main. Where there is no fork, a job's process is this program again, and in that
// process this performs the job and exits.
void perform_jobs_with(Performer performer);

// Runs each job in a process of its own, all at once. Whatever they start is killed afterwards.
// If a host that asked a question goes away meanwhile, so does this process.
std::vector<Outcome> run_apart(const std::vector<std::string>& jobs, Clock::time_point deadline);

// "SIGSEGV (Segmentation fault)", or "exception 0xC0000005 (access violation)"
std::string signal_text(int signal);
bool is_illegal_instruction(int signal);
// What touching a mapped file beyond its end raises.
bool is_bus_error(int signal);

}  // namespace stepdown::core::os
