// Text, errors and handles in Win32.
#pragma once

#include <windows.h>

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

namespace stepdown::win32 {

using Path = std::filesystem::path;

std::wstring wide(std::string_view text);
std::string utf8(std::wstring_view text);

// Its messages are UTF-8, whatever the code page.
std::error_code error_code(DWORD number = ::GetLastError());
// Throws std::system_error for the last error.
void check(bool succeeded);

std::optional<std::wstring> variable(const std::wstring& name);
Path system_folder();
bool same_name(std::wstring_view a, std::wstring_view b);

// Gives a path to calls that fill a buffer, and return the length or more. Empty if they fail.
template <class Call>
Path filled_by(const Call& call) {
  std::wstring text(32768, L'\0');
  const DWORD length = call(text.data(), static_cast<DWORD>(text.size()));
  return length < text.size() ? text.substr(0, length) : std::wstring();
}

class Handle {
 public:
  explicit Handle(HANDLE handle = nullptr)
      : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  Handle(Handle&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Handle() {
    if (handle_ != nullptr) ::CloseHandle(handle_);
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] HANDLE get() const { return handle_; }
  int release() { return ::HandleToLong(std::exchange(handle_, nullptr)); }

 private:
  HANDLE handle_;
};

// Others may still write, rename and delete it.
Handle open_for_reading(const Path& path);

// Null if the module has no such export.
template <class Function>
Function* exported(HMODULE module, const char* name) {
  return module == nullptr ? nullptr
                           : reinterpret_cast<Function*>(
                                 reinterpret_cast<void (*)()>(::GetProcAddress(module, name)));
}

}  // namespace stepdown::win32
