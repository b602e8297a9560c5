// Inputs that are folders of files.
#pragma once

#include "tools/stepdown/commands/inputs.hpp"

namespace stepdown::tools {

// If some are folders: one set for each file in or under those, by its path there without the
// extension, which is how the folders' files are matched. Links are followed. Hidden files and the
// folder `skipped` are left out. A folder inside that can't be listed counts as a file, which then
// fails to be read.
std::optional<std::map<std::string, Files>> sets_in_folders(const Files& given,
                                                            const std::filesystem::path& skipped);

}  // namespace stepdown::tools
