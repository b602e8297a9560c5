// Reading files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "common/paths.hpp"

namespace stepdown::core::os {

using Path = std::filesystem::path;

// A descriptor, or a handle: Windows keeps those within 32 bits, so that any process can be given
// one.
using Native = int;

using stepdown::paths::path_from_utf8;
using stepdown::paths::utf8;

// Whether a call failed for lack of descriptors, memory or processes, which may soon be over.
inline bool is_shortage(std::error_code error) {
  return error == std::errc::too_many_files_open ||
         error == std::errc::too_many_files_open_in_system ||
         error == std::errc::not_enough_memory ||
         error == std::errc::resource_unavailable_try_again;
}

// An open regular file. It is read, never mapped: a mapped file that someone cuts short kills the
// process. Failures throw std::system_error.
class File {
 public:
  explicit File(const Path& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }  // When it was opened.

  // False if the file ends first. Safe from many threads.
  [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> into) const;

 private:
  Path path_;
  Native handle_;
  std::uint64_t size_ = 0;
};

// A small text file, those of /proc included; nothing if it can't be read or is over 1 MiB. A
// shortage says nothing about the file, and throws std::system_error.
std::optional<std::string> read_text(const Path& path);

}  // namespace stepdown::core::os
