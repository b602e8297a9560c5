#include "common/folder.hpp"

#include <memory>

#include "common/windows/win32.hpp"

namespace stepdown::paths {

std::vector<Path> list_folder(const Path& folder, std::error_code& error) {
  std::vector<Path> entries;
  if (folder.empty()) {  // The pattern below would list the current folder.
    error = std::make_error_code(std::errc::no_such_file_or_directory);
    return entries;
  }
  const Path pattern = folder / "*";
  WIN32_FIND_DATAW entry{};
  HANDLE search = ::FindFirstFileW(pattern.c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) {
    const bool is_empty_drive = ::GetLastError() == ERROR_NOT_READY;
    error = win32::error_code(is_empty_drive ? ERROR_PATH_NOT_FOUND : ::GetLastError());
    return entries;
  }
  const std::unique_ptr<void, decltype(&::FindClose)> closer(search, ::FindClose);
  do {
    const std::wstring_view name = entry.cFileName;
    if (name != L"." && name != L"..") entries.push_back(child_of(folder, name));
  } while (::FindNextFileW(search, &entry) != 0);
  error = ::GetLastError() == ERROR_NO_MORE_FILES ? std::error_code() : win32::error_code();
  return entries;
}

}  // namespace stepdown::paths
