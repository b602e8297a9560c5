#include "core/os/storage.hpp"

#include <aclapi.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/windows/win32.hpp"

namespace stepdown::core::os {
namespace {

// What an administrator makes belongs to that group, which is then the token's owner.
bool is_ours(const Path& path) {
  const win32::Handle file = win32::open_for_reading(path);
  HANDLE raw = nullptr;
  if (!file || ::OpenProcessToken(::GetCurrentProcess(), TOKEN_QUERY, &raw) == 0) return false;
  const win32::Handle token(raw);
  PSID owner = nullptr;
  PSECURITY_DESCRIPTOR security = nullptr;
  if (::GetSecurityInfo(file.get(), SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION, &owner, nullptr,
                        nullptr, nullptr, &security) != ERROR_SUCCESS) {
    return false;
  }
  bool ours = false;
  for (const TOKEN_INFORMATION_CLASS kind : {TokenUser, TokenOwner}) {
    std::array<PSID, 32> answer{};  // Either starts with a pointer to what follows it.
    DWORD size = 0;
    ours = ours ||
           (owner != nullptr &&
            ::GetTokenInformation(token.get(), kind, answer.data(), sizeof answer, &size) != 0 &&
            ::EqualSid(owner, answer[0]) != 0);
  }
  ::LocalFree(security);
  return ours;
}

void write_whole(const Path& path, std::string_view contents, bool durably) {
  const win32::Handle file(::CreateFileW(path.c_str(), GENERIC_WRITE, 0, nullptr, CREATE_ALWAYS,
                                         FILE_ATTRIBUTE_NORMAL, nullptr));
  win32::check(static_cast<bool>(file));
  for (DWORD written = 0; !contents.empty(); contents.remove_prefix(written)) {
    const auto count = static_cast<DWORD>(std::min<std::size_t>(contents.size(), 1 << 30));
    win32::check(::WriteFile(file.get(), contents.data(), count, &written, nullptr) != 0);
  }
  win32::check(!durably || ::FlushFileBuffers(file.get()) != 0);
}

void replace(const Path& path, std::string_view contents, bool durably) {
  create_directories(path.parent_path());
  const Path partial =
      path.native() + win32::wide(fmt::format(".{}.partial", ::GetCurrentThreadId()));
  try {
    write_whole(partial, contents, durably);
    // A file that is open can't be replaced, and virus scanners open each new one for a moment.
    const DWORD how = MOVEFILE_REPLACE_EXISTING | (durably ? MOVEFILE_WRITE_THROUGH : 0);
    for (int left = durably ? 40 : 2; ::MoveFileExW(partial.c_str(), path.c_str(), how) == 0;) {
      win32::check(--left > 0);
      ::Sleep(25);
    }
  } catch (const std::system_error&) {
    ::DeleteFileW(partial.c_str());
    throw;
  }
}

// Windows enforces locks, so this one is on a byte that no file has.
OVERLAPPED far_away() {
  OVERLAPPED place{};
  place.OffsetHigh = 0x4000'0000;
  return place;
}

}  // namespace

Path user_cache_folder() {
  const Path folder = win32::variable(L"LOCALAPPDATA").value_or(L"");
  return folder.is_absolute() ? folder : Path();
}

std::optional<std::string> read_private(const Path& path) {
  return is_ours(path) ? read_text(path) : std::nullopt;
}

void replace_private(const Path& path, std::string_view contents) {
  try {
    replace(path, contents, false);
  } catch (const std::system_error&) {
    return;
  }
}

void replace_durably(const Path& target, std::string_view contents) {
  const Path path = absolute(target);
  if (is_directory(path)) throw std::system_error(std::make_error_code(std::errc::is_a_directory));
  // A live writer has its file open, which keeps it from being removed.
  for (const Path& partial : partials_of(path)) ::DeleteFileW(partial.c_str());
  replace(path, contents, true);
}

std::string fingerprint(const Path& path) {
  const win32::Handle file = win32::open_for_reading(path);
  BY_HANDLE_FILE_INFORMATION facts{};
  FILE_BASIC_INFO times{};
  if (!file || ::GetFileInformationByHandle(file.get(), &facts) == 0 ||
      ::GetFileInformationByHandleEx(file.get(), FileBasicInfo, &times, sizeof times) == 0) {
    // The folder's own record needs no access to the file.
    const DWORD error = ::GetLastError();
    WIN32_FILE_ATTRIBUTE_DATA record{};
    ::GetFileAttributesExW(path.c_str(), GetFileExInfoStandard, &record);
    return fmt::format("error {} {}", error, record.ftLastWriteTime.dwLowDateTime);
  }
  return fmt::format("{} {} {} {}", facts.nFileIndexLow, facts.nFileSizeLow,
                     times.LastWriteTime.QuadPart, times.ChangeTime.QuadPart);
}

FileLock::FileLock(const Path& path, Clock::time_point deadline)
    : handle_(win32::open_for_reading(path).release()) {
  for (OVERLAPPED place = far_away();
       ::LockFileEx(::LongToHandle(handle_), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0,
                    1, 0, &place) == 0 &&
       ::GetLastError() == ERROR_LOCK_VIOLATION && Clock::now() < deadline;) {
    ::Sleep(5);
  }
}

FileLock::~FileLock() {
  const win32::Handle file(::LongToHandle(handle_));
  OVERLAPPED place = far_away();
  if (file) ::UnlockFileEx(file.get(), 0, 1, 0, &place);
}

}  // namespace stepdown::core::os
