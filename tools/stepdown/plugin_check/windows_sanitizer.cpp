#include "tools/stepdown/plugin_check/sanitizer.hpp"

namespace stepdown::tools::check {

// Windows has no way to load a library before the program's own.
void restart_with_sanitizer_of(const core::os::Path& /*plugin*/) {}

}  // namespace stepdown::tools::check
