// A host that comes near a limit, at each of a range of points, in a forked child for each.
//
//   limited_host MODEL threads|memory|descriptors probe|open|plan|run FIRST LAST STEP
//
// The model takes 1x32xHxW and sums 72 ones into its central results. The limit begins before that
// stage, and leaves so many threads, KiB or descriptors to spare. Each call must give the answer or
// an error. Once the limit is lifted, the session must get back to `onednn`, and have told why it
// left.

#include <dlfcn.h>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <fstream>
#include <iostream>
#include <thread>

#include <stepdown/stepdown.hpp>

namespace {

// The system's limit on threads doesn't bind root, and counts the user's other processes.
std::atomic<long> threads_left = LONG_MAX;

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

class Limit {
 public:
  Limit(std::string resource, long spare) : resource_(std::move(resource)), spare_(spare) {
    ::getrlimit(RLIMIT_AS, &memory_);
    ::getrlimit(RLIMIT_NOFILE, &descriptors_);
  }

  void impose() const {
    if (resource_ == "threads") {
      threads_left = spare_;
    } else if (resource_ == "memory") {
      long pages = 0;
      std::ifstream("/proc/self/statm") >> pages;
      const rlimit limit{static_cast<rlim_t>(pages * ::getpagesize() + spare_ * 1024),
                         memory_.rlim_max};
      ::setrlimit(RLIMIT_AS, &limit);
    } else {
      const int first_free = ::open("/dev/null", O_RDONLY);
      ::close(first_free);
      const rlimit limit{static_cast<rlim_t>(first_free + spare_), descriptors_.rlim_max};
      ::setrlimit(RLIMIT_NOFILE, &limit);
    }
  }

  void lift() const {
    threads_left = LONG_MAX;
    ::setrlimit(RLIMIT_AS, &memory_);
    ::setrlimit(RLIMIT_NOFILE, &descriptors_);
  }

 private:
  std::string resource_;
  long spare_;
  rlimit memory_{};
  rlimit descriptors_{};
};

[[noreturn]] void fail(const char* why) {
  std::cout << why << std::endl;
  ::_exit(1);
}

const std::vector<float> ones(std::size_t{32} * 48 * 48, 1);

void run(const stepdown::Session& session, std::int64_t size) {
  const std::span x(ones.data(), static_cast<std::size_t>(32 * size * size));
  const stepdown::Outputs outputs =
      session.run({stepdown::TensorView::of("x", {1, 32, size, size}, x)});
  if (outputs[0].values<float>()[size + 1] != 72) fail("a wrong answer");
}

template <class Action>
void may_fail(const Action& action) try {
  action();
} catch (const stepdown::Error& error) {
  if (error.reason().code == "internal.error") fail(error.what());
} catch (const std::bad_alloc&) {
  return;  // From the C++ header, in the host's own code.
}

void live_with(const Limit& limit, const std::string& stage, const char* model) {
  stepdown::Options options{{"threads", "4"}};
  options.on_message({});
  std::optional<stepdown::Session> session;
  // A worker gets the host's limit. If the host is much the larger, only the host is near it.
  if (stage == "open") {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (::mmap(nullptr, std::size_t{1} << 30, PROT_NONE, kFlags, -1, 0) == MAP_FAILED)
      fail("no room");
  }
  const bool is_limited_from_the_start = stage == "probe" || stage == "open";
  if (is_limited_from_the_start) limit.impose();
  may_fail([&] { session.emplace(model, options); });
  if (stage == "run") run(*session, 48);
  if (!is_limited_from_the_start) limit.impose();
  for (const std::int64_t size : {48, 47, 48}) {
    if (session) may_fail([&] { run(*session, size); });
  }

  limit.lift();
  if (!session) session.emplace(model, options);
  while (true) {  // Until the alarm.
    run(*session, 48);
    const auto report = nlohmann::json::parse(session->report());
    if (report["placement"][0]["backend"] == "onednn:0") return;
    if (report["events"].dump().find(R"("from":"onednn)") == std::string::npos)
      fail("a silent step down");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int pthread_create(pthread_t* thread,
                                                                     const pthread_attr_t* attr,
                                                                     void* (*routine)(void*),
                                                                     void* arg) noexcept {
  if (--threads_left < 0) return EAGAIN;
  return next_definition<decltype(pthread_create)>("pthread_create")(thread, attr, routine, arg);
}

extern "C" __attribute__((visibility("default"))) int posix_spawn(
    pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
    const posix_spawnattr_t* attrp, char* const argv[], char* const envp[]) {
  if (--threads_left < 0) return EAGAIN;
  return next_definition<decltype(posix_spawn)>("posix_spawn")(pid, path, actions, attrp, argv,
                                                               envp);
}

int main(int /*argc*/, char** argv) try {
  int failures = 0;
  for (long spare = std::stol(argv[4]); spare <= std::stol(argv[5]); spare += std::stol(argv[6])) {
    if (::fork() == 0) {
      ::alarm(60);
      live_with(Limit(argv[2], spare), argv[3], argv[1]);
      ::_exit(0);
    }
    int status = 0;
    ::wait(&status);
    if (status == 0) continue;
    std::cout << "status " << status << " with " << spare << " to spare" << std::endl;
    ++failures;
  }
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
