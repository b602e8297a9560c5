#include "core/os/machine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "common/windows/dll.hpp"
#include "core/os/environment.hpp"

namespace stepdown::core::os {

int allowed_cpus(int /*ancestors*/) {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  ::GetProcessAffinityMask(::GetCurrentProcess(), &own, &all);
  // A mask covers one group of 64 at most.
  return std::max(1, own != all
                         ? std::popcount(own)
                         : static_cast<int>(::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)));
}

std::optional<double> cpu_quota() {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  if (::QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate,
                                  nullptr) == 0 ||
      (rate.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) == 0) {
    return std::nullopt;
  }
  return rate.CpuRate / 10000.0 * ::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

Path own_program() { return win32::file_of(nullptr); }

std::uint64_t usable_memory() {
  static const std::uint64_t usable = [] {
    MEMORYSTATUSEX status{};
    status.dwLength = sizeof status;
    ::GlobalMemoryStatusEx(&status);
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
    ::QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job,
                                nullptr);
    const DWORD limits = job.BasicLimitInformation.LimitFlags;
    return std::min<std::uint64_t>(
        {status.ullTotalPhys,
         (limits & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0 ? job.JobMemoryLimit : UINT64_MAX,
         (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0 ? job.ProcessMemoryLimit : UINT64_MAX});
  }();
  return usable;
}

// Each C runtime in the process may have a heap of its own.
std::uint64_t heap_in_use() {
  std::vector<HANDLE> heaps(256);
  heaps.resize(std::min<DWORD>(256, ::GetProcessHeaps(256, heaps.data())));
  std::uint64_t bytes = 0;
  for (HANDLE heap : heaps) {
    if (::HeapLock(heap) == 0) continue;
    for (PROCESS_HEAP_ENTRY entry{}; ::HeapWalk(heap, &entry) != 0;) {
      if ((entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0) bytes += entry.cbData;
    }
    ::HeapUnlock(heap);
  }
  return bytes;
}

std::uint64_t mapped_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return ::GlobalMemoryStatusEx(&status) != 0 ? status.ullTotalVirtual - status.ullAvailVirtual : 0;
}

std::size_t open_files() {
  DWORD count = 0;
  ::GetProcessHandleCount(::GetCurrentProcess(), &count);
  return count;
}

// They need a privilege that few users have.
void prefer_large_pages(std::byte* /*start*/, std::uint64_t /*bytes*/) {}

bool may_generate_code() {
  PROCESS_MITIGATION_DYNAMIC_CODE_POLICY policy{};
  ::GetProcessMitigationPolicy(::GetCurrentProcess(), ProcessDynamicCodePolicy, &policy,
                               sizeof policy);
  return policy.ProhibitDynamicCode == 0;
}

// Windows has no limits on handles or threads that a program would meet before that on memory.
std::optional<std::string> scarce_resource() {
  constexpr std::size_t kBytes = std::size_t{256} << 20;
  void* start = ::VirtualAlloc(nullptr, kBytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (start == nullptr) return "memory";
  ::VirtualFree(start, 0, MEM_RELEASE);
  return std::nullopt;
}

std::string machine_and_user() {
  return variable("COMPUTERNAME").value_or("") + " " + variable("USERNAME").value_or("");
}

Path boot_marker() { return win32::system_folder().parent_path() / "bootstat.dat"; }

std::string system_name() {
  // GetVersionEx gives what the program's manifest asks for, not what is so.
  HMODULE kernel = ::GetModuleHandleW(L"ntdll.dll");
  OSVERSIONINFOW version{};
  version.dwOSVersionInfoSize = sizeof version;
  win32::exported<LONG(OSVERSIONINFOW*)>(kernel, "RtlGetVersion")(&version);
  const auto wine = win32::exported<const char*()>(kernel, "wine_get_version");
  return fmt::format("Windows {}.{}.{} x86_64{}", version.dwMajorVersion, version.dwMinorVersion,
                     version.dwBuildNumber,
                     wine != nullptr ? fmt::format(" (Wine {})", wine()) : "");
}

}  // namespace stepdown::core::os
