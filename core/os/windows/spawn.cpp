#include "core/os/windows/spawn.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <memory>

namespace stepdown::core::os {

using win32::check;
using win32::Handle;

Pipe::Pipe(bool to_be_inherited) {
  constexpr DWORD kBuffer = 65536;
  static std::atomic<unsigned> made = 0;
  // An anonymous pipe goes one way, and can't be waited for. This one has room for one client, so
  // if another process gets in first, we fail.
  LARGE_INTEGER now{};
  ::QueryPerformanceCounter(&now);
  const std::wstring name = win32::wide(
      fmt::format(R"(\\.\pipe\stepdown-{}-{}-{})", ::GetCurrentProcessId(), ++made, now.QuadPart));
  ours = Handle(::CreateNamedPipeW(
      name.c_str(), PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
      PIPE_REJECT_REMOTE_CLIENTS, 1, kBuffer, kBuffer, 0, nullptr));
  check(static_cast<bool>(ours));
  SECURITY_ATTRIBUTES security{sizeof security, nullptr, to_be_inherited ? TRUE : FALSE};
  theirs =
      Handle(::CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, &security, OPEN_EXISTING,
                           to_be_inherited ? 0 : FILE_FLAG_OVERLAPPED, nullptr));
  check(static_cast<bool>(theirs));
}

std::size_t move_some(HANDLE pipe, std::span<char> bytes, bool sending,
                      const std::function<bool()>& keep_waiting) {
  const Handle done(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (!done) return 0;
  OVERLAPPED request{};
  request.hEvent = done.get();
  const auto count = static_cast<DWORD>(std::min<std::size_t>(bytes.size(), 1 << 20));
  if ((sending ? ::WriteFile(pipe, bytes.data(), count, nullptr, &request)
               : ::ReadFile(pipe, bytes.data(), count, nullptr, &request)) == 0 &&
      ::GetLastError() != ERROR_IO_PENDING) {
    return 0;
  }
  // The system writes to `request` until it is over, so even an exception has to wait for that.
  const auto finish = [&] {
    DWORD moved = 0;
    if (!HasOverlappedIoCompleted(&request)) ::CancelIoEx(pipe, &request);
    return ::GetOverlappedResult(pipe, &request, &moved, TRUE) != 0 ? moved : 0;
  };
  try {
    while (::WaitForSingleObject(done.get(), keep_waiting ? 20 : INFINITE) == WAIT_TIMEOUT) {
      if (!keep_waiting()) break;
    }
  } catch (...) {
    finish();
    throw;
  }
  return finish();
}

bool move_all(HANDLE pipe, std::span<char> bytes, bool sending,
              const std::function<bool()>& keep_waiting) {
  while (!bytes.empty()) {
    const std::size_t moved = move_some(pipe, bytes, sending, keep_waiting);
    if (moved == 0) return false;
    bytes = bytes.subspan(moved);
  }
  return true;
}

Spawned spawn(const win32::Path& program, const std::wstring& arguments, HANDLE input,
              HANDLE output, std::vector<HANDLE> others) {
  Spawned spawned{Handle(), Handle(::CreateJobObjectW(nullptr, nullptr))};
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  check(spawned.group &&
        ::SetInformationJobObject(spawned.group.get(), JobObjectExtendedLimitInformation, &limits,
                                  sizeof limits) != 0);

  others.push_back(input);
  if (output != input) others.push_back(output);
  SIZE_T size = 0;
  ::InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<std::byte> storage(size);
  auto* list = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data());
  check(::InitializeProcThreadAttributeList(list, 1, 0, &size) != 0);
  const std::shared_ptr<void> deleter(list, ::DeleteProcThreadAttributeList);
  check(::UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, others.data(),
                                    others.size() * sizeof(HANDLE), nullptr, nullptr) != 0);
  STARTUPINFOEXW start{{}, list};
  start.StartupInfo.cb = sizeof start;
  start.StartupInfo.dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK;
  start.StartupInfo.hStdInput = input;
  start.StartupInfo.hStdOutput = start.StartupInfo.hStdError = output;

  std::wstring line = L'"' + program.native() + L"\" " + arguments;
  PROCESS_INFORMATION made{};
  // It is held until it is in its group, or what it starts could escape.
  check(::CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE,
                         DETACHED_PROCESS | CREATE_SUSPENDED | EXTENDED_STARTUPINFO_PRESENT,
                         nullptr, nullptr, &start.StartupInfo, &made) != 0);
  spawned.process = Handle(made.hProcess);
  const Handle thread(made.hThread);
  if (::AssignProcessToJobObject(spawned.group.get(), made.hProcess) == 0) {
    const std::error_code error = win32::error_code();
    ::TerminateProcess(made.hProcess, 1);
    throw std::system_error(error);
  }
  ::ResumeThread(thread.get());
  return spawned;
}

}  // namespace stepdown::core::os
