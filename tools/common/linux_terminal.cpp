#include <unistd.h>

#include "tools/common/terminal.hpp"

namespace stepdown::tools {

std::shared_ptr<void> prepare_terminal() { return nullptr; }

bool shows_colours() { return ::isatty(STDOUT_FILENO) != 0; }

}  // namespace stepdown::tools
