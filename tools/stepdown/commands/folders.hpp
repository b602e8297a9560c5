// Inputs that are folders of files.
#pragma once

#include "tools/stepdown/commands/inputs.hpp"

namespace stepdown::tools {

bool is_folder(const std::string& path);

// Hidden files, and what file managers and archivers leave behind, such as Thumbs.db and __MACOSX.
bool is_litter(const std::string& name);

// The paths of the files in or under a folder, in no order. Links are followed. Litter and the
// folder `skipped` are left out. A folder inside that can't be listed counts as a file, which then
// fails to be read. Throws if there are none.
std::vector<std::string> files_under(const std::filesystem::path& folder,
                                     const std::filesystem::path& skipped = {});

// If some are folders: one set for each file under those, by its path there without the extension,
// which is how the folders' files are matched.
std::optional<std::map<std::string, Files>> sets_in_folders(const Files& given,
                                                            const std::filesystem::path& skipped);

}  // namespace stepdown::tools
