// Asking another program a question, without relying on anything in the host: its signals, its
// standard streams and its other threads may be in any state.
#pragma once

#include <chrono>
#include <functional>

#include "core/os/file.hpp"

namespace stepdown::core::os {

using Clock = std::chrono::steady_clock;

inline Clock::time_point deadline_in(double seconds) {
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

extern const std::string_view kProgramSuffix;

struct Reply {
  std::string text;  // All that the program printed, or the last few MiB of it.
  bool timed_out = false;
};

// Spawns a program, gives it `question` on its standard input, and reads until `is_whole` accepts
// what has come, the program ends, or the deadline passes. The program is gone afterwards. Throws
// std::system_error if it can't be started.
Reply ask_program(const Path& program, const std::string& question, Clock::time_point deadline,
                  const std::function<bool(std::string_view)>& is_whole);

}  // namespace stepdown::core::os
