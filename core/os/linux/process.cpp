#include "core/os/process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {
namespace {

using namespace std::chrono_literals;

// Never a bare fork, which would copy the host's locks and run its fork handlers.
pid_t spawn(const Path& program, int channel) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  int error = 0;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (error == 0) error = ::posix_spawn_file_actions_adddup2(&actions, channel, stream);
  }
  // Ignored and blocked signals would be inherited. Its own group keeps it from the host's Ctrl-C.
  sigset_t signals;
  sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(
      &attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  std::string name = program;
  const std::array<char*, 2> arguments{name.data(), nullptr};
  // The variables of a privileged process are those of whoever started it.
  char* const* variables = ::getauxval(AT_SECURE) != 0 ? &arguments[1] : environ;
  pid_t child = 0;
  if (error == 0) {
    error = ::posix_spawn(&child, name.c_str(), &actions, &attributes, arguments.data(), variables);
  }
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  return child;
}

// An error means that the host, or the system for it, has collected the child already.
bool ends_within(pid_t child, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  while (::waitpid(child, nullptr, WNOHANG) == 0) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

}  // namespace

const std::string_view kProgramSuffix;

Child::Child(const Path& program) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  if (!ours || !theirs) throw std::system_error(EMFILE, std::generic_category());
  process_ = spawn(program, theirs.get());
  socket_ = ours.release();
}

Child::~Child() {
  const Descriptor socket(socket_);
  if (generation_ != generation()) return;  // It is the parent's.
  hang_up();
  if (ends_within(process_, 500ms)) return;
  ::kill(process_, SIGKILL);
  ends_within(process_, 500ms);
}

void Child::hang_up() const { ::shutdown(socket_, SHUT_RDWR); }

Reply Child::ask(const std::string& question, Clock::time_point deadline,
                 const std::function<bool(std::string_view)>& is_whole) const {
  Reply reply;
  std::string chunk(65536, '\0');
  for (std::string_view unsent = question; Clock::now() < deadline;) {
    pollfd wanted{socket_, static_cast<short>(unsent.empty() ? POLLIN : POLLIN | POLLOUT), 0};
    if (::poll(&wanted, 1, milliseconds_until(deadline)) <= 0) continue;
    if ((wanted.revents & POLLOUT) != 0) {
      const ssize_t sent =
          ::send(wanted.fd, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent > 0) unsent.remove_prefix(static_cast<std::size_t>(sent));
    }
    const ssize_t got = ::recv(wanted.fd, chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (got <= 0) return reply;
    reply.add({chunk.data(), static_cast<std::size_t>(got)});
    if (is_whole(reply.text)) return reply;
  }
  reply.timed_out = true;
  return reply;
}

}  // namespace stepdown::core::os
