#include <windows.h>

#include "tools/common/terminal.hpp"

namespace stepdown::tools {

std::shared_ptr<void> prepare_terminal() {
  const UINT before = ::GetConsoleOutputCP();
  ::SetConsoleOutputCP(CP_UTF8);
  return {nullptr, [before](void* /*nothing*/) { ::SetConsoleOutputCP(before); }};
}

bool shows_colours() {
  HANDLE output = ::GetStdHandle(STD_OUTPUT_HANDLE);
  DWORD mode = 0;
  return ::GetConsoleMode(output, &mode) != 0 &&
         ::SetConsoleMode(output, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

}  // namespace stepdown::tools
