#include "tools/stepdown/commands/train/signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>

namespace stepdown::tools {
namespace {

// Or 0. The handler may run on any thread.
std::atomic<int> stop_signal = 0;

}  // namespace

void put_off_stopping() {
  for (const int signal : {SIGINT, SIGTERM}) {
    const auto before = std::signal(signal, [](int number) {
      stop_signal = number;
      std::signal(number, SIG_DFL);
    });
    if (before == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

bool is_asked_to_stop() { return stop_signal != 0; }

void end_by_signal() {
  std::cout.flush();
  std::raise(stop_signal);
  std::_Exit(1);
}

}  // namespace stepdown::tools
