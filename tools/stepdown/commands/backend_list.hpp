// For commands that try one model on several backends.
#pragma once

#include "tools/common/command.hpp"

namespace stepdown::tools {

// The backends asked for, or else every usable device. `info` is the JSON of `rtinfo`.
std::vector<std::string> backends_to_try(const CommonFlags& flags, const Json& info);

}  // namespace stepdown::tools
