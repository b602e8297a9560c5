// Ctrl-C and SIGTERM, put off until a checkpoint is saved.
#pragma once

namespace stepdown::tools {

// From here on such a signal is only noted. A second one ends the process at once.
void put_off_stopping();

bool is_asked_to_stop();

// By the signal that was noted, so that a shell's loop ends too.
[[noreturn]] void end_by_signal();

}  // namespace stepdown::tools
