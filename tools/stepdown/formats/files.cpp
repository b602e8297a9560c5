#include "tools/stepdown/formats/files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include <stepdown/types.hpp>

#include "common/paths.hpp"
#include "core/base/errors.hpp"
#include "core/os/machine.hpp"

namespace stepdown::tools {
namespace {

[[noreturn]] void fail_unreadable(const std::string& path, std::error_code error) {
  throw Error(
      {.code = "file.unreadable",
       .message = fmt::format("File '{}' can't be read.", path),
       .found = error.message(),
       .required = "a readable file",
       .remedy = error == std::errc::is_a_directory
                     ? "Give a file; only `stepdown run` and `train` take a folder, as an input."
                     : "Check the path and the file's permissions."});
}

}  // namespace

std::string read_file(const std::string& path) {
  std::ifstream file(paths::path_from_utf8(path), std::ios::binary);
  std::string contents;
  std::array<char, 65536> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    contents.append(chunk.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (file.eof()) return contents;
  fail_unreadable(path, {errno, std::generic_category()});
}

FileEnds read_ends(const std::string& path, std::size_t bytes) {
  std::error_code error;
  FileEnds ends{.size = std::filesystem::file_size(paths::path_from_utf8(path), error)};
  if (error) fail_unreadable(path, error);
  const auto length = static_cast<std::streamsize>(std::min<std::uint64_t>(bytes, ends.size));
  ends.start.resize(length);
  ends.end.resize(length);
  std::ifstream file(paths::path_from_utf8(path), std::ios::binary);
  file.read(ends.start.data(), length);
  file.seekg(-length, std::ios::end);
  file.read(ends.end.data(), length);
  if (!file) fail_unreadable(path, {errno, std::generic_category()});
  return ends;
}

void require_room_to_unpack(std::size_t bytes) {
  const std::uint64_t needed = 3 * bytes;
  if (needed > core::os::usable_memory())
    throw Error(core::over_budget("Unpacking it", needed, core::os::usable_memory()));
}

std::uint64_t big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

void fail_file(std::string message, std::string found, std::string required) {
  throw Error({"file.invalid", std::move(message), std::move(found), std::move(required),
               "Check that it is the right file, and whole."});
}

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  // Such as /dev/stdout, which must not be replaced.
  const bool special = exists(path, ignored) && !is_regular_file(path, ignored);
  const std::filesystem::path partial = std::filesystem::path(path) += special ? "" : ".partial";
  std::ofstream file(partial, std::ios::binary);
  for (const std::string_view piece : pieces) file << piece;
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file && !special) std::filesystem::rename(partial, path, error);
  if (file && !error) return;
  if (!special) std::filesystem::remove(partial, ignored);
  throw Error({.code = "file.unwritable",
               .message = fmt::format("File '{}' can't be written.", path.string()),
               .found = error.message(),
               .remedy = "Choose another folder, or make room in this one."});
}

}  // namespace stepdown::tools
