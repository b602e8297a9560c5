#include "core/os/machine.hpp"

#include <fmt/format.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "common/folder.hpp"
#include "common/linux_cpus.hpp"
#include "common/text_reader.hpp"
#include "core/os/linux/cgroup.hpp"

namespace stepdown::core::os {
namespace {

pid_t parent_of(pid_t id) {
  const std::string status = read_text(fmt::format("/proc/{}/status", id)).value_or("");
  const std::size_t at = status.find("\nPPid:");
  return at == std::string::npos ? 0
                                 : static_cast<pid_t>(std::strtol(&status[at + 6], nullptr, 10));
}

std::uint64_t soft_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur;
}

const CgroupLimits& own_limits() {
  static const CgroupLimits limits =
      cgroup_limits(read_text("/proc/self/cgroup").value_or(""), "/sys/fs/cgroup");
  return limits;
}

}  // namespace

int allowed_cpus(int ancestors) {
  int most = cpus::CpuSet::of_process().count();
  if (most == 0) most = static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
  for (pid_t id = ::getppid(); ancestors > 0 && id > 0; --ancestors, id = parent_of(id))
    most = std::max(most, cpus::CpuSet::of(id).count());
  return std::max(most, 1);
}

std::optional<double> cpu_quota() { return own_limits().cpus; }

Path own_program() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::uint64_t heap_in_use() {
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

std::uint64_t mapped_memory() {
  std::uint64_t pages = 0;
  text_reader(read_text("/proc/self/statm").value_or("")) >> pages;
  return pages * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
}

std::size_t open_files() {
  std::error_code ignored;
  return paths::list_folder("/proc/self/fd", ignored).size();
}

void prefer_large_pages(std::byte* start, std::uint64_t bytes) {
  constexpr std::size_t kLargePage = 2 << 20;
  void* first = start;
  std::size_t left = bytes;
  if (std::align(kLargePage, kLargePage, first, left) != nullptr)
    ::madvise(first, left / kLargePage * kLargePage, MADV_HUGEPAGE);
}

bool may_generate_code() {
  void* page = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true;  // That is a lack of memory, and no policy.
  const bool allowed = ::mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
  ::munmap(page, 1);
  return allowed;
}

std::string machine_and_user() {
  utsname names{};
  ::uname(&names);
  return fmt::format("{} {} {} {} {}", names.nodename, ::geteuid(), ::prctl(PR_GET_SECCOMP),
                     soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA));
}

Path boot_marker() { return "/proc/sys/kernel/random/boot_id"; }

std::string system_name() {
  utsname names{};
  ::uname(&names);
  return fmt::format("{} {} {}", names.sysname, names.release, names.machine);
}

// A process may change its own limit, so that is read each time.
std::uint64_t usable_memory() {
  static const std::uint64_t physical = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                                        static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return std::min({physical, own_limits().memory.value_or(physical), soft_limit(RLIMIT_AS)});
}

}  // namespace stepdown::core::os
