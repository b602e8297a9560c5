#include "core/os/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "common/text_reader.hpp"
#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {
namespace {

using namespace std::chrono_literals;

Performer perform = nullptr;

// The socket alone doesn't tell of its death: a child that it forked has that open too.
std::optional<pid_t> host;

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  bool open() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return false;
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
    return ::fcntl(reader.get(), F_SETFL, O_NONBLOCK) == 0;
  }

  // One read takes all that a pipe holds, and no flood can keep us here.
  void drain(std::string& into, std::size_t kept) {
    static std::array<char, 65536> chunk;
    const ssize_t got = reader ? ::read(reader.get(), chunk.data(), chunk.size()) : -1;
    if (got == 0) reader = Descriptor();
    if (got > 0) into.append(chunk.data(), static_cast<std::size_t>(got));
    if (into.size() > kept) into.erase(0, into.size() - kept);
  }
};

class Process {
 public:
  explicit Process(const std::string& job) {
    const pid_t parent = ::getpid();
    id_ = records_.open() && output_.open() ? ::fork() : -1;
    if (id_ == 0) work(job, parent);
    if (id_ < 0) outcome_.start_error = {errno, std::generic_category()};
    outcome_.end = id_ < 0 ? Outcome::kNotStarted : Outcome::kTimedOut;
    records_.writer = Descriptor();
    output_.writer = Descriptor();
  }

  [[nodiscard]] bool running() const { return outcome_.end == Outcome::kTimedOut; }
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  void watch(std::vector<pollfd>& watched) const {
    watched.push_back({records_.reader.get(), POLLIN, 0});
    watched.push_back({output_.reader.get(), POLLIN, 0});
  }

  // Its end is told by its status, not by its pipes, which a child of its own may hold open.
  void attend() {
    if (int status = 0; running() && ::waitpid(id_, &status, WNOHANG) == id_) {
      outcome_.end = WIFEXITED(status) ? Outcome::kExited : Outcome::kSignalled;
      outcome_.number = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    }
    records_.drain(outcome_.sent, Outcome::kKeptSent);
    output_.drain(outcome_.output, Outcome::kKeptOutput);
  }

  void stop() const {
    if (id_ > 0) ::kill(-id_, SIGKILL);
  }

 private:
  [[noreturn]] void work(const std::string& job, pid_t parent) const {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);
    const rlimit no_core_file{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core_file);
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    ::close(STDIN_FILENO);
    ::open("/dev/null", O_RDONLY);
    ::dup2(output_.writer.get(), STDOUT_FILENO);
    ::dup2(output_.writer.get(), STDERR_FILENO);
    ::setvbuf(stdout, nullptr, _IOLBF, 0);
    // An exception must end this process, not go on in its parent's code.
    [&]() noexcept {
      perform(job, [this](std::string_view bytes) { write_all(records_.writer.get(), bytes); });
    }();
    // Not _exit: a plugin that crashes in its destructors would do so in the host too.
    std::exit(0);
  }

  Pipe records_;
  Pipe output_;
  pid_t id_ = -1;
  Outcome outcome_;
};

// Orphans come to this process, so this finds even those that left their group. One that can't be
// killed is left to the system.
void kill_descendants() {
  const Clock::time_point deadline = Clock::now() + 250ms;
  const std::string children = fmt::format("/proc/self/task/{}/children", ::getpid());
  for (pid_t ended = 0;
       (ended = ::waitpid(-1, nullptr, WNOHANG)) >= 0 && Clock::now() < deadline;) {
    if (ended > 0) continue;
    std::istringstream ids = text_reader(read_text(children).value_or(""));
    for (pid_t id = 0; ids >> id;) ::kill(id, SIGKILL);
    std::this_thread::sleep_for(200us);
  }
}

}  // namespace

std::optional<std::string> receive_question(const std::function<bool(std::string_view)>& is_whole) {
  host = ::getppid();
  ::closefrom(STDERR_FILENO + 1);
  if (::isatty(STDIN_FILENO) != 0) return std::nullopt;
  std::string question;
  std::array<char, 4096> chunk{};
  while (!is_whole(question)) {
    const ssize_t got = ::read(STDIN_FILENO, chunk.data(), chunk.size());
    if (got <= 0) return std::nullopt;
    question.append(chunk.data(), static_cast<std::size_t>(got));
  }
  return question;
}

void perform_jobs_with(Performer performer) { perform = performer; }

void send_answer(std::string_view answer) { write_all(STDOUT_FILENO, answer); }

Native door_to_host() { return ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }

std::vector<Outcome> run_apart(const std::vector<std::string>& jobs, Clock::time_point deadline) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &child_ended, nullptr);
  const Descriptor signals(::signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK));

  std::vector<Process> processes(jobs.begin(), jobs.end());
  const auto running = [](const Process& process) { return process.running(); };
  bool host_gone = false;
  while (!host_gone && Clock::now() < deadline &&
         std::any_of(processes.begin(), processes.end(), running)) {
    std::vector<pollfd> watched{{host ? STDIN_FILENO : -1, POLLRDHUP, 0},
                                {signals.get(), POLLIN, 0}};
    for (const Process& process : processes) process.watch(watched);
    ::poll(watched.data(), watched.size(), std::min(milliseconds_until(deadline), 100));
    host_gone = watched[0].revents != 0 || (host && ::getppid() != *host);
    signalfd_siginfo ignored{};
    [[maybe_unused]] const ssize_t cleared = ::read(signals.get(), &ignored, sizeof ignored);
    for (Process& process : processes) process.attend();
  }

  std::vector<Outcome> outcomes;
  for (const Process& process : processes) {
    process.stop();
    outcomes.push_back(process.outcome());
  }
  kill_descendants();
  if (host_gone) ::_exit(1);
  return outcomes;
}

std::string signal_text(int signal) {
  const char* name = ::sigabbrev_np(signal);
  if (name == nullptr) return fmt::format("signal {}", signal);
  return fmt::format("SIG{} ({})", name, ::sigdescr_np(signal));
}

bool is_illegal_instruction(int signal) { return signal == SIGILL; }

bool is_bus_error(int signal) { return signal == SIGBUS; }

}  // namespace stepdown::core::os
