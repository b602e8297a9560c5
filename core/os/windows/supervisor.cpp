#include "core/os/supervisor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <list>
#include <thread>

#include "core/os/machine.hpp"
#include "core/os/windows/spawn.hpp"

namespace stepdown::core::os {
namespace {

using win32::Handle;

// A job's process is this program, with this and its private pipe as its arguments.
constexpr std::wstring_view kJobFlag = L"--perform-job=";

std::vector<HANDLE> doors;

void write_all(HANDLE stream, std::string_view bytes) {
  for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written)) {
    if (::WriteFile(stream, bytes.data(), static_cast<DWORD>(bytes.size()), &written, nullptr) == 0)
      return;
  }
}

std::optional<std::string> read_until(HANDLE stream,
                                      const std::function<bool(std::string_view)>& is_whole) {
  std::string text;
  std::string chunk(4096, '\0');
  for (DWORD got = 0; !is_whole(text); text.append(chunk, 0, got)) {
    if (::ReadFile(stream, chunk.data(), static_cast<DWORD>(chunk.size()), &got, nullptr) == 0 ||
        got == 0)
      return std::nullopt;
  }
  return text;
}

// A job is its length, a line break, and its bytes.
bool is_whole_job(std::string_view text) {
  const std::size_t line = text.find('\n');
  return line != std::string_view::npos &&
         text.size() > line + std::strtoull(text.data(), nullptr, 10);
}

class Process {
 public:
  Process(const std::string& job, Clock::time_point deadline) {
    try {
      start(job, deadline);
    } catch (const std::system_error& error) {
      outcome_.start_error = error.code();
    }
  }

  // Its end is told by its status, not by its pipes, which a child of its own may hold open.
  Outcome finish(Clock::time_point deadline) {
    if (!spawned_.process) return outcome_;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    DWORD status = 0;
    outcome_.end = Outcome::kTimedOut;
    if (::WaitForSingleObject(spawned_.process.get(), static_cast<DWORD>(std::clamp<std::int64_t>(
                                                          left, 0, INFINITE))) == WAIT_OBJECT_0) {
      ::GetExitCodeProcess(spawned_.process.get(), &status);
      // The codes of exceptions are warnings or errors; exit(-1) is neither.
      outcome_.end =
          status >= 0x8000'0000 && status < 0xF000'0000 ? Outcome::kSignalled : Outcome::kExited;
      outcome_.number = static_cast<int>(status);
    }
    ::TerminateJobObject(spawned_.group.get(), 1);
    over_ = true;
    readers_.clear();
    std::erase(outcome_.output, '\r');
    return outcome_;
  }

 private:
  void start(const std::string& job, Clock::time_point deadline) {
    Pipe records(true);
    Pipe output(true);
    SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
    const Handle nothing(::CreateFileW(L"NUL", GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                       &inherited, OPEN_EXISTING, 0, nullptr));
    std::vector<HANDLE> handles = doors;
    handles.push_back(records.theirs.get());
    spawned_ = spawn(own_program(),
                     std::wstring(kJobFlag) + std::to_wstring(::HandleToLong(handles.back())),
                     nothing.get(), output.theirs.get(), handles);
    records.theirs = Handle();
    std::string whole = fmt::format("{}\n{}", job.size(), job);
    move_all(records.ours.get(), whole, true, [&] { return Clock::now() < deadline; });
    collect(std::move(records.ours), outcome_.sent, Outcome::kKeptSent);
    collect(std::move(output.ours), outcome_.output, Outcome::kKeptOutput);
  }

  void collect(Handle pipe, std::string& into, std::size_t kept) {
    readers_.emplace_back([this, from = std::move(pipe), &into, kept] {
      std::string chunk(65536, '\0');
      while (const std::size_t got =
                 move_some(from.get(), chunk, false, [this] { return !over_; })) {
        into.append(chunk, 0, got);
        if (into.size() > kept) into.erase(0, into.size() - kept);
      }
    });
  }

  Spawned spawned_;
  Outcome outcome_;
  std::atomic<bool> over_ = false;
  std::vector<std::jthread> readers_;
};

// Without this, a crash would wait for a debugger or for a click.
void die_quietly() {
  ::SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
  ::_set_error_mode(_OUT_TO_STDERR);
  ::SetUnhandledExceptionFilter([](EXCEPTION_POINTERS* what) -> LONG {
    ::TerminateProcess(::GetCurrentProcess(), what->ExceptionRecord->ExceptionCode);
    return EXCEPTION_EXECUTE_HANDLER;
  });
}

}  // namespace

void perform_jobs_with(Performer performer) {
  const std::wstring line = ::GetCommandLineW();
  const std::size_t at = line.rfind(L"\" " + std::wstring(kJobFlag));
  if (at == std::wstring::npos) return;
  die_quietly();
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  std::setvbuf(stderr, nullptr, _IONBF, 0);
  HANDLE pipe = ::LongToHandle(std::wcstol(&line[at + 2 + kJobFlag.size()], nullptr, 10));
  const std::optional<std::string> job = read_until(pipe, is_whole_job);
  if (!job) std::exit(2);
  [&]() noexcept {
    performer(job->substr(job->find('\n') + 1),
              [&](std::string_view bytes) { write_all(pipe, bytes); });
  }();
  // Not _exit: a plugin that crashes in its destructors would do so in the host too.
  std::exit(0);
}

std::optional<std::string> receive_question(const std::function<bool(std::string_view)>& is_whole) {
  HANDLE input = ::GetStdHandle(STD_INPUT_HANDLE);
  if (::GetFileType(input) != FILE_TYPE_PIPE) return std::nullopt;
  die_quietly();
  return read_until(input, is_whole);
}

void send_answer(std::string_view answer) { write_all(::GetStdHandle(STD_OUTPUT_HANDLE), answer); }

Native door_to_host() {
  doors = {::GetStdHandle(STD_INPUT_HANDLE)};
  ::SetHandleInformation(doors[0], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  return ::HandleToLong(doors[0]);
}

// If the host dies, so does the group that it put this process in.
std::vector<Outcome> run_apart(const std::vector<std::string>& jobs, Clock::time_point deadline) {
  std::list<Process> processes;
  for (const std::string& job : jobs) processes.emplace_back(job, deadline);
  std::vector<Outcome> outcomes;
  for (Process& process : processes) outcomes.push_back(process.finish(deadline));
  return outcomes;
}

std::string signal_text(int signal) {
  constexpr std::pair<DWORD, const char*> kNames[] = {{0x8000'0003, "breakpoint"},
                                                      {0xC000'0005, "access violation"},
                                                      {0xC000'0006, "page can't be read"},
                                                      {0xC000'001D, "illegal instruction"},
                                                      {0xC000'0094, "division by zero"},
                                                      {0xC000'00FD, "stack overflow"},
                                                      {0xC000'0374, "corrupted heap"},
                                                      {0xC000'0409, "abort"},
                                                      {0xE06D'7363, "uncaught C++ exception"}};
  const auto code = static_cast<DWORD>(signal);
  for (const auto& [known, name] : kNames) {
    if (known == code) return fmt::format("exception 0x{:08X} ({})", code, name);
  }
  return fmt::format("exception 0x{:08X}", code);
}

bool is_illegal_instruction(int signal) {
  return static_cast<DWORD>(signal) == EXCEPTION_ILLEGAL_INSTRUCTION;
}

bool is_bus_error(int signal) { return static_cast<DWORD>(signal) == EXCEPTION_IN_PAGE_ERROR; }

}  // namespace stepdown::core::os
