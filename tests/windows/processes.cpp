// Prints the program of each process that is running, one to a line.

#include "tests/windows/processes.hpp"

#include <iostream>

int main() {
  const std::vector<PROCESSENTRY32W> processes = running_processes();
  for (const PROCESSENTRY32W& each : processes)
    std::cout << stepdown::win32::utf8(each.szExeFile) << '\n';
  return processes.empty() ? 1 : 0;
}
