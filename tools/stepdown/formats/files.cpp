#include "tools/stepdown/formats/files.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>

#include <stepdown/types.hpp>

#include "common/paths.hpp"
#include "core/base/errors.hpp"
#include "core/os/machine.hpp"

namespace stepdown::tools {

std::string read_file(const std::string& path) {
  std::ifstream file(paths::path_from_utf8(path), std::ios::binary);
  std::string contents;
  std::array<char, 65536> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    contents.append(chunk.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (file.eof()) return contents;
  throw Error({.code = "file.unreadable",
               .message = fmt::format("File '{}' can't be read.", path),
               .found = std::generic_category().message(errno),
               .required = "a readable file",
               .remedy = errno == EISDIR
                             ? "Give a file; only `stepdown run` takes a folder, as an input."
                             : "Check the path and the file's permissions."});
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
