// What the loader has mapped into this process.
#pragma once

#include <string>
#include <vector>

namespace stepdown::paths {

// The paths of the shared libraries, as the loader knows them.
std::vector<std::string> loaded_files();

}  // namespace stepdown::paths
