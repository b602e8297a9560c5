#include "common/windows/win32.hpp"

#include <array>

namespace stepdown::win32 {
namespace {

class Category : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "win32"; }

  [[nodiscard]] std::error_condition default_error_condition(int number) const noexcept override {
    if (number == ERROR_NO_DATA || number == ERROR_BROKEN_PIPE) return std::errc::broken_pipe;
    return std::system_category().default_error_condition(number);
  }

  [[nodiscard]] std::string message(int number) const override {
    std::array<wchar_t, 512> text{};
    ::FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                     static_cast<DWORD>(number), 0, text.data(), DWORD{text.size() - 1}, nullptr);
    std::string words = utf8(text.data());
    words.erase(words.find_last_not_of(". \r\n") + 1);
    return words + " (error " + std::to_string(number) + ")";
  }
};

}  // namespace

std::wstring wide(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  result.resize(::MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                      result.data(), static_cast<int>(result.size())));
  return result;
}

std::string utf8(std::wstring_view text) {
  std::string result(3 * text.size(), '\0');
  result.resize(::WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                      result.data(), static_cast<int>(result.size()), nullptr,
                                      nullptr));
  return result;
}

std::error_code error_code(DWORD number) {
  static const Category& category = *new Category();
  return {static_cast<int>(number), category};
}

void check(bool succeeded) {
  if (succeeded) return;
  const std::error_code code = error_code();
  throw std::system_error(code);
}

std::optional<std::wstring> variable(const std::wstring& name) {
  std::wstring value(32768, L'\0');
  ::SetLastError(ERROR_SUCCESS);
  const DWORD length =
      ::GetEnvironmentVariableW(name.c_str(), value.data(), static_cast<DWORD>(value.size()));
  if (length == 0 && ::GetLastError() == ERROR_ENVVAR_NOT_FOUND) return std::nullopt;
  return value.substr(0, length);
}

Path system_folder() { return filled_by(::GetSystemDirectoryW); }

bool same_name(std::wstring_view a, std::wstring_view b) {
  return ::CompareStringOrdinal(a.data(), static_cast<int>(a.size()), b.data(),
                                static_cast<int>(b.size()), TRUE) == CSTR_EQUAL;
}

Handle open_for_reading(const Path& path) {
  return Handle(::CreateFileW(path.c_str(), GENERIC_READ,
                              FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

}  // namespace stepdown::win32
