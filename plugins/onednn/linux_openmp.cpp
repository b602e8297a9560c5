// A forked child inherits OpenMP's record of the forking thread's team but not the threads, and
// would wait for them for ever. So a team is let go before each fork. If the plugin was loaded too
// late for that, the thread that forked hands its work to a fresh one.

#include <dlfcn.h>
#include <link.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <fstream>
#include <future>
#include <sstream>

#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

// Whether the library that an address lies in was in this process before the plugin.
bool was_loaded_before_us(const void* address) {
  const auto entry_of = [](const void* inside) {
    Dl_info info{};
    void* entry = nullptr;
    ::dladdr1(inside, &info, &entry, RTLD_DL_LINKMAP);
    return static_cast<const link_map*>(entry);
  };
  const link_map* theirs = entry_of(address);
  const link_map* each = entry_of(reinterpret_cast<void*>(with_openmp_team));
  while (each != nullptr && each != theirs) each = each->l_prev;
  return each != nullptr;
}

// Whether this process is a copy of its parent, with no new program started since. The kernel's
// flags are the seventh field after the program's name.
bool was_forked() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int i = 0; i < 7; ++i) fields >> field;
  return (std::strtoul(field.c_str(), nullptr, 10) & kForkedWithoutExec) != 0;
}

bool is_first_thread() { return ::gettid() == ::getpid(); }

class TeamSize {
 public:
  explicit TeamSize(int threads) {
    omp_set_num_threads(threads);
    omp_set_dynamic(0);
  }
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize() {
    omp_set_num_threads(threads_before_);
    omp_set_dynamic(dynamic_before_);
  }

 private:
  int threads_before_ = omp_get_max_threads();
  int dynamic_before_ = omp_get_dynamic();
};

// Serves one other thread, and is never destroyed.
class StandIn {
 public:
  StandIn() {
    std::thread([this] {
      while (true) {
        std::unique_lock lock(mutex_);
        arrived_.wait(lock, [this] { return task_.valid(); });
        std::packaged_task<void()> task = std::move(task_);
        lock.unlock();
        task();
      }
    }).detach();
  }

  void perform(const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    task_ = std::packaged_task<void()>(work);
    std::future<void> done = task_.get_future();
    lock.unlock();
    arrived_.notify_one();
    done.get();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::packaged_task<void()> task_;
};

bool first_team_may_be_dead = false;
StandIn* stand_in = nullptr;

// Looked up, since the host may have brought a libgomp from before OpenMP 5.
decltype(&omp_pause_resource_all) let_team_go = nullptr;

bool may_have_dead_team() { return first_team_may_be_dead && is_first_thread(); }

[[gnu::constructor]] void watch_for_forks() {
  first_team_may_be_dead =
      was_forked() && was_loaded_before_us(reinterpret_cast<void*>(omp_get_max_threads));
  let_team_go =
      reinterpret_cast<decltype(let_team_go)>(::dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  ::pthread_atfork(
      [] {
        if (let_team_go != nullptr && !may_have_dead_team()) let_team_go(omp_pause_soft);
      },
      nullptr,
      [] {
        stand_in = nullptr;
        first_team_may_be_dead |= let_team_go == nullptr;
      });
}

}  // namespace

void with_openmp_team(int threads, const std::function<void()>& work) {
  const auto sized = [&] {
    const TeamSize size(threads);
    work();
  };
  if (threads == 1 || !may_have_dead_team()) return sized();
  if (stand_in == nullptr) stand_in = new StandIn();
  stand_in->perform(sized);
}

void openmp_for(std::int64_t pieces, const std::function<void(std::int64_t, int)>& work) {
  // Always the whole team: libgomp ends and restarts threads when the team's size changes.
#pragma omp parallel for schedule(static)
  for (std::int64_t i = 0; i < pieces; ++i) work(i, omp_get_thread_num());
}

void use_no_openmp_team() { omp_set_num_threads(1); }

}  // namespace stepdown::onednn
