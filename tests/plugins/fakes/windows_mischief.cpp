#include "common/windows/dll.hpp"
#include "tests/plugins/fakes/mischief.hpp"
#include "tests/windows/processes.hpp"

using stepdown::win32::Handle;

void use_illegal_instruction() { __builtin_trap(); }

void kill_parent() {
  for (const PROCESSENTRY32W& each : running_processes()) {
    if (each.th32ProcessID != ::GetCurrentProcessId()) continue;
    ::TerminateProcess(
        Handle(::OpenProcess(PROCESS_TERMINATE, FALSE, each.th32ParentProcessID)).get(), 1);
  }
}

// A job's program is its parent's, and can be moved while it runs.
void block_parent_spawning() {
  const stepdown::win32::Path program = stepdown::win32::file_of(nullptr);
  ::MoveFileW(program.c_str(), (program.native() + L".moved").c_str());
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
