// awkward_host MANNER MODEL REPORT: runs the demo's model in a host that has this manner, and
// writes the session's report, or the error, to a file.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include <stepdown/stepdown.hpp>

namespace {

void filter(std::vector<sock_filter> rules) {
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(rules.size()), rules.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    ::_exit(77);
  }
}

void forbid_programs() {
  filter({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 0, 1)});
}

// As systemd's MemoryDenyWriteExecute does.
void forbid_generated_code() {
  filter({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 2 * sizeof(__u64)),
          BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1)});
}

void interrupt_all_the_time() {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  ::sigaction(SIGALRM, &action, nullptr);
  const itimerval every_millisecond{{0, 1000}, {0, 1000}};
  ::setitimer(ITIMER_REAL, &every_millisecond, nullptr);
}

void reap_every_child() {
  std::signal(SIGCHLD, [](int) {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  });
}

void block_every_signal() {
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, nullptr);
}

void close_streams() {
  for (const int stream : {0, 1, 2}) ::close(stream);
}

void use_many_descriptors() {
  const rlimit limit{4096, 4096};
  ::setrlimit(RLIMIT_NOFILE, &limit);
  for (int i = 0; i < 1100; ++i) ::open("/dev/null", O_RDONLY);
}

// Nothing fits, as on a full disk, and trying raises a signal.
void limit_files(rlim_t bytes) {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

std::string run(const char* model) {
  try {
    const stepdown::Session session(model);
    const std::vector<float> picture(28 * 28, 0.5F);
    const auto outputs = session.run({stepdown::TensorView::of("", {1, 1, 28, 28}, picture)});
    std::string values;
    for (const float value : outputs[0].values<float>()) values += "," + std::to_string(value);
    return R"({"values": [)" + values.substr(1) + R"(], "report": )" + session.report() + "}";
  } catch (const std::exception& error) {
    return error.what();
  }
}

// Sessions start on eight threads, while others hold the allocator's locks and write.
std::string run_among_threads(const char* model) {
  std::atomic<bool> done = false;
  std::vector<std::jthread> noise(4);
  for (std::jthread& thread : noise) {
    thread = std::jthread([&] {
      while (!done) std::ofstream("/dev/null") << std::string(10000, 'x'), ::usleep(100);
    });
  }
  std::vector<std::string> results(8);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (std::string& result : results) threads.emplace_back([&] { result = run(model); });
  threads.clear();
  done = true;
  const auto values = [](const std::string& result) { return result.substr(0, result.find(']')); };
  for (const std::string& result : results) {
    if (values(result) != values(results[0])) return "the threads disagree: " + result;
  }
  return results[0];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const std::string manner = argv[1];
  const std::map<std::string, void (*)()> manners{
      {"plain", [] {}},
      {"threads", [] {}},
      {"forked", [] {}},
      {"ignores_children", [] { std::signal(SIGCHLD, SIG_IGN); }},
      {"reaps_children", reap_every_child},
      {"blocks_signals", block_every_signal},
      {"interrupted", interrupt_all_the_time},
      {"closed_streams", close_streams},
      {"many_descriptors", use_many_descriptors},
      {"full_disk", [] { limit_files(100); }},
      {"no_programs", forbid_programs},
      {"no_generated_code", forbid_generated_code}};
  manners.at(manner)();
  if (manner == "forked") {
    run(argv[2]);
    if (int status = 0; ::fork() != 0) return ::wait(&status) > 0 && status == 0 ? 0 : 1;
    ::alarm(60);
  }
  const std::string result = manner == "threads" ? run_among_threads(argv[2]) : run(argv[2]);
  limit_files(RLIM_INFINITY);
  std::ofstream(argv[3]) << result;
  // A leak check can't run in a process that may start no other, or after a fork.
  ::_exit(0);
} catch (const std::exception&) {
  return 2;
}
