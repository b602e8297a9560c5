// The CPUs that threads may run on.
#pragma once

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include "common/linux/loaded_files.hpp"

namespace stepdown::cpus {

class CpuSet {
 public:
  // Of a thread or a process; 0 is this thread. Empty if the system won't tell.
  static CpuSet of(pid_t id) {
    CpuSet set;
    ::sched_getaffinity(id, kBytes, set.mask_.data());
    return set;
  }

  // This thread's and the first thread's. With OMP_PROC_BIND, a host's OpenMP has pinned those to
  // one CPU each, and only it remembers the rest.
  static CpuSet of_process() {
    CpuSet set = of(0);
    const CpuSet of_first_thread = of(::getpid());
    CPU_OR_S(kBytes, set.mask_.data(), set.mask_.data(), of_first_thread.mask_.data());
    for (const std::string& file : paths::loaded_files()) {
      // Wheels bring copies of libgomp under names of their own.
      if (file.find("/libgomp") != std::string::npos) set.add_openmp_places(file);
    }
    return set;
  }

  [[nodiscard]] int count() const { return CPU_COUNT_S(kBytes, mask_.data()); }

  bool operator==(const CpuSet& other) const {
    return CPU_EQUAL_S(kBytes, mask_.data(), other.mask_.data());
  }

  void apply_to_this_thread() const { ::sched_setaffinity(0, kBytes, mask_.data()); }

 private:
  using Mask = std::array<cpu_set_t, 8>;  // Each holds 1,024 CPUs.
  static constexpr std::size_t kBytes = sizeof(Mask);

  // There are none unless a variable asks for binding.
  void add_openmp_places(const std::string& file) {
    void* library = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return;
    const auto count_places = reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_places"));
    const auto size_of =
        reinterpret_cast<int (*)(int)>(::dlsym(library, "omp_get_place_num_procs"));
    const auto read =
        reinterpret_cast<void (*)(int, int*)>(::dlsym(library, "omp_get_place_proc_ids"));
    const int places = count_places != nullptr ? count_places() : 0;
    for (int place = 0; place < places; ++place) {
      std::vector<int> numbers(static_cast<std::size_t>(size_of(place)));
      read(place, numbers.data());
      for (const int number : numbers) CPU_SET_S(number, kBytes, mask_.data());
    }
    ::dlclose(library);
  }

  Mask mask_{};
};

}  // namespace stepdown::cpus
