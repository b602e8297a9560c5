// What the commands ask of their terminal.
#pragma once

#include <memory>

namespace stepdown::tools {

// The terminal takes UTF-8 for as long as the result lives.
std::shared_ptr<void> prepare_terminal();

// Whether standard output is a terminal that does.
bool shows_colours();

}  // namespace stepdown::tools
