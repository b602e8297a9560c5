#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "tools/gpu_kit/process.hpp"

namespace stepdown::kit {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

volatile std::sig_atomic_t interrupted = 0;

[[noreturn]] void become(Command command, int output) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_DFL);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  for (const auto& [name, value] : command.variables) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.words.size() + 1);
  for (std::string& word : command.words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments[0], arguments.data());
  fmt::print(stderr, "{} can't be started: {}\n", arguments[0], std::strerror(errno));
  ::_exit(127);
}

// A program in a process group of its own, with both its outputs in one pipe.
class Child {
 public:
  explicit Child(const Command& command) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0)
      throw std::system_error(errno, std::system_category());
    id_ = ::fork();
    if (id_ == 0) become(command, ends[1]);
    if (id_ < 0) throw std::system_error(errno, std::system_category(), "fork");
    ::setpgid(id_, id_);
    ::close(ends[1]);
    output_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // A process that is stuck in a driver may never die, so the wait for it is short.
  ~Child() {
    ::kill(-id_, SIGKILL);
    for (int tries = 0; tries < 40 && !ending(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds));
    ::close(output_);
  }

  // What it has printed; empty if nothing comes for a moment.
  std::string read() {
    pollfd ready{output_, POLLIN, 0};
    if (::poll(&ready, 1, kPollMilliseconds) <= 0) return {};
    std::array<char, 65536> chunk{};
    const ssize_t got = ::read(output_, chunk.data(), chunk.size());
    if (got > 0) return {chunk.data(), static_cast<std::size_t>(got)};
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // It has closed its end.
    return {};
  }

  // Nothing while it runs.
  std::optional<Ending> ending() {
    if (int status = 0; !ending_ && ::waitpid(id_, &status, WNOHANG) == id_) {
      ending_ = WIFEXITED(status) ? Ending{Ending::kExited, WEXITSTATUS(status)}
                                  : Ending{Ending::kSignalled, WTERMSIG(status)};
    }
    return ending_;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
  std::optional<Ending> ending_;
};

bool is_program(const Path& file) {
  return ::access(file.c_str(), X_OK) == 0 && !is_directory(file);
}

// Passes on the whole lines, and leaves the rest in `text`. Returns false if the reader does.
bool take_lines(std::string& text, const LineReader& read_line) {
  if (text.size() > kMaxLineBytes) text += '\n';
  std::size_t start = 0;
  for (std::size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    if (!read_line(text.substr(start, end - start))) return false;
  }
  text.erase(0, start);
  return true;
}

}  // namespace

std::string Ending::text() const {
  switch (kind) {
    case kExited: return fmt::format("ended with status {}", number);
    case kSignalled: return fmt::format("crashed (signal {}, {})", number, ::strsignal(number));
    case kHung: return "hung, and was killed";
    case kOutOfTime: return "ran out of time";
    default: return "failed";
  }
}

Ending run_process(const Command& command, const LineReader& read_line) {
  Child child(command);
  Clock::time_point last_heard = Clock::now();
  std::string unread;
  std::optional<Ending> ending;
  while (!ending) {
    // Asked before reading, so that its last words are in the pipe by then.
    const std::optional<Ending> exited = child.ending();
    const std::string more = child.read();
    unread += more;
    if (!take_lines(unread, read_line)) return {Ending::kStopped};
    if (!more.empty()) last_heard = Clock::now();

    if (exited && more.empty()) {
      ending = exited;
    } else if (is_interrupted() || Clock::now() > command.deadline) {
      ending = {Ending::kOutOfTime};
    } else if (Clock::now() - last_heard > command.patience) {
      ending = {Ending::kHung};
    }
  }
  if (!unread.empty()) read_line(unread);
  return *ending;
}

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int) { interrupted = 1; });
  std::signal(SIGPIPE, SIG_IGN);  // The report matters more than the terminal.
}

bool is_interrupted() { return interrupted != 0; }

std::optional<Path> find_program(const Path& name, const std::vector<Path>& folders) {
  if (name.is_absolute()) return is_program(name) ? std::optional(name) : std::nullopt;
  const char* path = std::getenv("PATH");
  std::vector<Path> all;
  std::istringstream list(path != nullptr ? path : "");
  for (std::string each; std::getline(list, each, ':');) all.emplace_back(each);
  all.insert(all.end(), folders.begin(), folders.end());
  for (const Path& folder : all) {
    if (folder.is_absolute() && is_program(folder / name)) return folder / name;
  }
  return std::nullopt;
}

Path own_program() { return std::filesystem::canonical("/proc/self/exe"); }

Path make_temporary_folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "stepdown-gpu-kit-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    throw std::system_error(errno, std::system_category(), pattern);
  return pattern;
}

}  // namespace stepdown::kit
