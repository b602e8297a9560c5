#include "tools/stepdown/commands/train/backups.hpp"

#include <fmt/format.h>

#include "tools/common/command.hpp"
#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {
namespace {

namespace fs = std::filesystem;

std::string numbered(const std::string& path, int number) {
  return fmt::format("{}.{}", path, number);
}

bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path_from_utf8(path), ignored));
}

// False if either can't be read.
bool have_same_contents(const std::string& one, const std::string& other) try {
  return fs::file_size(path_from_utf8(one)) == fs::file_size(path_from_utf8(other)) &&
         read_file(one) == read_file(other);
} catch (const std::exception&) {
  return false;
}

// A hard link takes no room, keeps the permissions and is as durable as the file. Where the file
// system has none, the file is moved.
void keep_as(const fs::path& file, const fs::path& backup) {
  std::error_code error;
  fs::create_hard_link(file, backup, error);
  if (error) fs::rename(file, backup, error);
  if (!error) return;
  throw Error({.code = "file.unwritable",
               .message = fmt::format("The earlier '{}' can't be kept.", file.string()),
               .found = error.message(),
               .remedy = "Check the folder's permissions, or write elsewhere."});
}

}  // namespace

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path_from_utf8(path), ignored);
}

std::string unused_name(const std::string& path) {
  int number = 1;
  while (is_taken(numbered(path, number))) ++number;
  return numbered(path, number);
}

void replace_with_backup(const std::string& name, const std::function<void()>& replace) {
  std::error_code ignored;
  const fs::path link_or_file = path_from_utf8(name);
  if (!fs::is_regular_file(link_or_file, ignored)) return replace();
  const fs::path file = fs::is_symlink(link_or_file) ? fs::canonical(link_or_file) : link_or_file;
  const std::string path = file.string();

  int number = 1;
  while (is_taken(numbered(path, number)) && !have_same_contents(numbered(path, number), path))
    ++number;
  const std::string backup = numbered(path, number);
  const bool is_new = !is_taken(backup);
  if (is_new) keep_as(file, path_from_utf8(backup));

  try {
    replace();
  } catch (const Error&) {
    if (is_new && !is_taken(path)) fs::rename(path_from_utf8(backup), file, ignored);
    throw;
  }
  if (!have_same_contents(path, backup)) {
    note(fmt::format("the '{}' of an earlier run is kept as '{}'.", name, backup));
  } else if (is_new) {
    fs::remove(path_from_utf8(backup), ignored);
  }
}

}  // namespace stepdown::tools
