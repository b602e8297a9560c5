// Keeping the files of earlier runs.
#pragma once

#include <functional>
#include <string>

namespace stepdown::tools {

bool is_there(const std::string& path);

// The first of PATH.1, PATH.2 and so on that doesn't exist.
std::string unused_name(const std::string& path);

// Calls `replace`, which puts a new file in the place of `name`. The old one first gets such a
// name, unless one of them has its bytes already. The user is told where they are.
void replace_with_backup(const std::string& name, const std::function<void()>& replace);

}  // namespace stepdown::tools
