// The layout of torchvision's ImageFolder: a subfolder for each class, with its files in or under
// it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stepdown::tools {

struct ListedFile {
  std::string name;        // Its path within the folder, with forward slashes.
  std::int64_t label = 0;  // Its class's number.
};

struct FolderListing {
  std::string folder;
  std::vector<std::string> classes{};  // None if the files have no labels.
  std::vector<ListedFile> files{};

  [[nodiscard]] std::string path_of(const ListedFile& file) const;
};

// The subfolders' names, in the order of their code points. Empty ones count, and litter doesn't.
std::vector<std::string> class_names_in(const std::string& folder);

// In ImageFolder's order. Files that lie in no subfolder are left out, with a note. Throws if a
// subfolder with files is none of `classes`.
FolderListing list_by_class(const std::string& folder, const std::vector<std::string>& classes);

// Every file in or under the folder.
FolderListing list_without_classes(const std::string& folder);

// "0 'cat', 1 'dog'". Of a long list it gives the first and the last.
std::string classes_text(const std::vector<std::string>& classes);

[[noreturn]] void fail_no_pictures(const std::string& folder, std::string found);

}  // namespace stepdown::tools
