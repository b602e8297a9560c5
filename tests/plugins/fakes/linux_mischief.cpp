#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "tests/gpusim/system.hpp"
#include "tests/plugins/fakes/mischief.hpp"

void use_illegal_instruction() { std::raise(SIGILL); }

void kill_parent() { ::kill(::getppid(), SIGKILL); }

// Too few files for a job's pipes.
void block_parent_spawning() {
  const rlimit few{5, 5};
  ::prlimit(::getppid(), RLIMIT_NOFILE, &few, nullptr);
}

long start_orphan() {
  const pid_t child = ::fork();
  if (child == 0) ::setsid(), gpusim::hang();
  return child;
}

std::string program_name() { return program_invocation_short_name; }
