// oneDNN here is built on Microsoft's OpenMP. Its functions are looked up, so that any compiler
// will do. Its setting belongs to the process, so the last user is the one to restore it.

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
  int (*threads)() = find<int()>("omp_get_max_threads");
  void (*set_threads)(int) = find<void(int)>("omp_set_num_threads");

  std::mutex mutex;  // Guards the rest.
  int users = 0;
  int hosts_threads = 0;
};

OpenMp& open_mp() {
  static auto& only = *new OpenMp();
  return only;
}

}  // namespace

SingleThreaded::SingleThreaded() {
  OpenMp& runtime = open_mp();
  const std::lock_guard lock(runtime.mutex);
  if (runtime.users == 0) runtime.hosts_threads = runtime.threads();
  ++runtime.users;
  hosts_threads_ = runtime.hosts_threads;
  runtime.set_threads(1);
}

SingleThreaded::~SingleThreaded() {
  OpenMp& runtime = open_mp();
  const std::lock_guard lock(runtime.mutex);
  --runtime.users;
  if (runtime.users == 0) runtime.set_threads(hosts_threads_);
}

}  // namespace stepdown::onednn
