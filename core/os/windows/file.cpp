#include "core/os/file.hpp"

#include <algorithm>

#include "common/windows/win32.hpp"

namespace stepdown::core::os {

File::File(const Path& path) : path_(path) {
  win32::Handle file = win32::open_for_reading(path);
  win32::check(static_cast<bool>(file));
  if (::GetFileType(file.get()) != FILE_TYPE_DISK)
    throw std::system_error(std::make_error_code(std::errc::invalid_seek));
  BY_HANDLE_FILE_INFORMATION facts{};
  win32::check(::GetFileInformationByHandle(file.get(), &facts) != 0);
  if ((facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    throw std::system_error(std::make_error_code(std::errc::is_a_directory));
  size_ = std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow;
  handle_ = file.release();
}

File::~File() { ::CloseHandle(::LongToHandle(handle_)); }

bool File::read(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    const auto wanted = static_cast<DWORD>(std::min<std::size_t>(into.size(), 1 << 30));
    DWORD got = 0;
    win32::check(::ReadFile(::LongToHandle(handle_), into.data(), wanted, &got, &place) != 0 ||
                 ::GetLastError() == ERROR_HANDLE_EOF);
    if (got == 0) return false;
    offset += got;
    into = into.subspan(got);
  }
  return true;
}

std::optional<std::string> read_text(const Path& path) {
  try {
    const File file(path);
    if (file.size() > 1 << 20) return std::nullopt;
    std::string text(file.size(), '\0');
    return file.read(0, std::as_writable_bytes(std::span(text))) ? std::optional(text)
                                                                 : std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

}  // namespace stepdown::core::os
