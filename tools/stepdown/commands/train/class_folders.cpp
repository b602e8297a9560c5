#include "tools/stepdown/commands/train/class_folders.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "tools/common/amounts.hpp"
#include "tools/stepdown/commands/folders.hpp"

namespace stepdown::tools {
namespace {

// ImageFolder sorts by class, then by the folder that a file lies in, and then by its name.
auto image_folder_rank(std::string_view name) {
  const std::size_t last_slash = name.rfind('/');
  const bool is_at_top = last_slash == std::string_view::npos;
  const std::string_view subfolder = is_at_top ? "" : name.substr(0, name.find('/'));
  const std::string_view parent = is_at_top ? "" : name.substr(0, last_slash);
  return std::tuple(subfolder, parent, name);
}

[[noreturn]] void fail_unknown_class(const std::string& folder, const std::string& name,
                                     const std::vector<std::string>& classes) {
  throw Error(
      {.code = "input.index",
       .message = fmt::format("Folder '{}' has a class that the training set lacks.", folder),
       .found = fmt::format("'{}'", name),
       .required = "one of " + classes_text(classes),
       .remedy = core::suggestion(
           name, classes,
           "Rename or remove it, or give the training set a subfolder of that name.")});
}

}  // namespace

std::string FolderListing::path_of(const ListedFile& file) const {
  return (path_from_utf8(folder) / path_from_utf8(file.name).make_preferred()).string();
}

std::vector<std::string> class_names_in(const std::string& folder) {
  const std::filesystem::path top = path_from_utf8(folder);
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator each(top, error), end; !error && each != end;
       each.increment(error)) {
    std::error_code ignored;
    const std::string name = each->path().filename().string();
    const bool links_to_top = equivalent(each->path(), top, ignored);
    if (each->is_directory(ignored) && !is_litter(name) && !links_to_top) names.push_back(name);
  }
  if (error) fail_no_pictures(folder, error.message());
  std::ranges::sort(names);
  return names;
}

FolderListing list_without_classes(const std::string& folder) {
  const std::filesystem::path top = path_from_utf8(folder);
  FolderListing listing{folder};
  for (const std::string& path : files_under(top))
    listing.files.push_back({path_from_utf8(path).lexically_relative(top).generic_string()});
  std::ranges::sort(listing.files, {},
                    [](const ListedFile& file) { return image_folder_rank(file.name); });
  return listing;
}

FolderListing list_by_class(const std::string& folder, const std::vector<std::string>& classes) {
  const std::vector<std::string> subfolders = class_names_in(folder);
  if (subfolders.empty()) {
    throw Error(
        {.code = "file.invalid",
         .message = fmt::format("Folder '{}' has no classes.", folder),
         .found = "no subfolders",
         .required = "a subfolder for each class, as in photos/cat/1.jpg",
         .remedy = "Sort the pictures into subfolders, or give the folder above this one."});
  }

  FolderListing listing{folder, classes};
  std::vector<std::string> strays;
  for (const ListedFile& file : list_without_classes(folder).files) {
    const std::string subfolder = file.name.substr(0, file.name.find('/'));
    if (!std::ranges::binary_search(subfolders, subfolder)) {
      strays.push_back(listing.path_of(file));
      continue;
    }
    const auto found = std::ranges::lower_bound(classes, subfolder);
    if (found == classes.end() || *found != subfolder)
      fail_unknown_class(folder, subfolder, classes);
    listing.files.push_back({file.name, found - classes.begin()});
  }
  if (!strays.empty()) {
    note(fmt::format("leaving out {} in no class's folder: '{}'{}.", counted(strays.size(), "file"),
                     strays[0], strays.size() > 1 ? " and others" : ""));
  }
  return listing;
}

std::string classes_text(const std::vector<std::string>& classes) {
  constexpr std::size_t kMaxShown = 50;
  std::vector<std::string> shown;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if (i + 1 < kMaxShown || i + 1 == classes.size()) {
      shown.push_back(fmt::format("{} '{}'", i, classes[i]));
    } else if (i + 1 == kMaxShown) {
      shown.emplace_back("...");
    }
  }
  return core::join(shown);
}

void fail_no_pictures(const std::string& folder, std::string found) {
  throw Error({.code = "file.unreadable",
               .message = fmt::format("Folder '{}' gives no pictures.", folder),
               .found = std::move(found),
               .required = "PNG or JPEG files",
               .remedy = "Check the path, the permissions and the pictures' format."});
}

}  // namespace stepdown::tools
