#include "tools/stepdown/commands/folders.hpp"

#include <fmt/format.h>

#include <set>

namespace stepdown::tools {
namespace {

namespace fs = std::filesystem;

class FolderWalk {
 public:
  explicit FolderWalk(fs::path skipped) : skipped_(std::move(skipped)) {}

  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }

  // Returns why the folder couldn't be listed to its end, if so.
  std::error_code enter(const fs::path& folder) {
    ancestors_.push_back(folder);
    std::error_code error;
    for (fs::directory_iterator each(folder, error), end; !error && each != end;
         each.increment(error))
      visit(each->path());
    ancestors_.pop_back();
    return error;
  }

 private:
  void visit(const fs::path& path) {
    const auto is_this = [&](const fs::path& other) {
      std::error_code ignored;
      return fs::equivalent(path, other, ignored);
    };
    if (is_litter(path.filename().string()) || is_this(skipped_)) return;

    std::error_code ignored;
    const fs::file_status status = fs::status(path, ignored);
    if (fs::is_other(status)) {
      note(fmt::format("skipping '{}', which is no ordinary file.", path.string()));
    } else if (!fs::is_directory(status)) {
      files_.push_back(path.string());
    } else if (std::ranges::any_of(ancestors_, is_this)) {
      note(fmt::format("skipping '{}', which links to a folder that it lies in.", path.string()));
    } else {
      const std::error_code error = enter(path);
      // Reading it will fail too, and tell the user why.
      if (error) files_.push_back(path.string());
    }
  }

  fs::path skipped_;
  std::vector<fs::path> ancestors_;
  std::vector<std::string> files_;
};

std::map<std::string, std::string> files_by_name(const fs::path& folder, const fs::path& skipped) {
  std::multimap<std::string, fs::path> by_stem;
  for (const std::string& file : files_under(folder, skipped)) {
    const fs::path path = path_from_utf8(file);
    by_stem.emplace(path.lexically_relative(folder).replace_extension().string(), path);
  }
  std::map<std::string, std::string> files;
  for (const auto& [stem, path] : by_stem) {
    std::string name = by_stem.count(stem) == 1 ? stem : path.lexically_relative(folder).string();
    while (!files.emplace(name, path.string()).second) name += '_';
  }
  return files;
}

}  // namespace

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path_from_utf8(path), ignored);
}

bool is_litter(const std::string& name) {
  static const std::set<std::string> names{
      "$RECYCLE.BIN", "@eaDir",   "Desktop.ini", "Icon\r",    "System Volume Information",
      "Thumbs.db",    "__MACOSX", "desktop.ini", "lost+found"};
  return name.starts_with('.') || names.contains(name);
}

std::vector<std::string> files_under(const fs::path& folder, const fs::path& skipped) {
  FolderWalk walk(skipped);
  const std::error_code error = walk.enter(folder);
  if (error || walk.files().empty()) {
    throw Error({.code = "file.unreadable",
                 .message = "Folder '" + folder.string() + "' gives no inputs.",
                 .found = error ? error.message() : "no files",
                 .remedy = "Check the path and the folder's permissions."});
  }
  return walk.files();
}

std::optional<std::map<std::string, Files>> sets_in_folders(const Files& given,
                                                            const fs::path& skipped) {
  std::map<std::string, Files> sets;
  Files shared;
  for (const auto& [input, path] : given) {
    if (!is_folder(path)) {
      shared.emplace_back(input, path);
      continue;
    }
    for (const auto& [name, file] : files_by_name(path_from_utf8(path), skipped))
      sets[name].emplace_back(input, file);
  }
  for (auto& [name, files] : sets) files.insert(files.end(), shared.begin(), shared.end());
  return sets.empty() ? std::nullopt : std::optional(sets);
}

}  // namespace stepdown::tools
