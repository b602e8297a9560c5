// oneDNN here is built on Microsoft's OpenMP. Its functions are looked up, so that any compiler
// will do. Its team size belongs to the process, not to a thread, so calls that need different
// sizes take turns.

#include <condition_variable>
#include <mutex>

#include "common/windows/win32.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

template <class Function>
Function* find(const char* name) {
  Function* found = win32::exported<Function>(::GetModuleHandleW(L"vcomp140.dll"), name);
  if (found == nullptr) throw std::runtime_error("this oneDNN is not built on vcomp140.dll");
  return found;
}

struct OpenMp {
  int (*size)() = find<int()>("omp_get_max_threads");
  void (*set_size)(int) = find<void(int)>("omp_set_num_threads");
  int (*dynamic)() = find<int()>("omp_get_dynamic");
  void (*set_dynamic)(int) = find<void(int)>("omp_set_dynamic");
  int (*thread)() = find<int()>("omp_get_thread_num");
  int (*threads)() = find<int()>("omp_get_num_threads");
  // What Microsoft's compiler calls for `omp parallel`: whether to, and a function with arguments.
  void (*fork)(BOOL, int, void*, ...) = find<void(BOOL, int, void*, ...)>("_vcomp_fork");

  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t arrived = 0;
  std::uint64_t admitted = 0;
  int users = 0;
  int wanted = 0;
  int hosts_size = 0;
  int hosts_dynamic = 0;
};

OpenMp& open_mp() {
  static auto& only = *new OpenMp();
  return only;
}

class TeamSize {
 public:
  explicit TeamSize(int threads) {
    std::unique_lock lock(all_.mutex);
    const std::uint64_t turn = all_.arrived++;
    all_.changed.wait(
        lock, [&] { return turn == all_.admitted && (all_.users == 0 || all_.wanted == threads); });
    if (all_.users++ == 0) {
      all_.hosts_size = all_.size();
      all_.hosts_dynamic = all_.dynamic();
    }
    all_.set_size(all_.wanted = threads);
    all_.set_dynamic(0);
    ++all_.admitted;
    all_.changed.notify_all();
  }
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize() {
    const std::lock_guard lock(all_.mutex);
    if (--all_.users > 0) return;
    all_.set_size(all_.hosts_size);
    all_.set_dynamic(all_.hosts_dynamic);
    all_.changed.notify_all();
  }

 private:
  OpenMp& all_ = open_mp();
};

void take_pieces(const std::int64_t* pieces, const std::function<void(std::int64_t, int)>* work) {
  const int thread = open_mp().thread();
  const int threads = open_mp().threads();
  for (std::int64_t i = *pieces * thread / threads; i < *pieces * (thread + 1) / threads; ++i)
    (*work)(i, thread);
}

}  // namespace

void with_openmp_team(int threads, const std::function<void()>& work) {
  const TeamSize size(threads);
  work();
}

void openmp_for(std::int64_t pieces, const std::function<void(std::int64_t, int)>& work) {
  open_mp().fork(TRUE, 2, reinterpret_cast<void*>(take_pieces), &pieces, &work);
}

// Such a thread works only while a call holds the process's size at 1.
void use_no_openmp_team() {}

}  // namespace stepdown::onednn
