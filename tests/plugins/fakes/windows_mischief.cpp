#include "common/windows/dll.hpp"
// After windows.h.
#include <tlhelp32.h>

#include "tests/plugins/fakes/mischief.hpp"

using stepdown::win32::Handle;

void use_illegal_instruction() { __builtin_trap(); }

void kill_parent() {
  const Handle all(::CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
  PROCESSENTRY32W each{};
  each.dwSize = sizeof each;
  for (BOOL more = ::Process32FirstW(all.get(), &each); more != 0;
       more = ::Process32NextW(all.get(), &each)) {
    if (each.th32ProcessID != ::GetCurrentProcessId()) continue;
    ::TerminateProcess(
        Handle(::OpenProcess(PROCESS_TERMINATE, FALSE, each.th32ParentProcessID)).get(), 1);
  }
}

// It is never resumed.
long start_orphan() {
  STARTUPINFOW start{};
  start.cb = sizeof start;
  PROCESS_INFORMATION made{};
  ::CreateProcessW(stepdown::win32::file_of(nullptr).c_str(), nullptr, nullptr, nullptr, TRUE,
                   CREATE_SUSPENDED | DETACHED_PROCESS, nullptr, nullptr, &start, &made);
  return static_cast<long>(made.dwProcessId);
}

std::string program_name() { return stepdown::win32::file_of(nullptr).stem().string(); }
