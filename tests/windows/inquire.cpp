// Prints why a DLL wouldn't load. Wine never gives error 127: it lets a missing function pass.

#include <iostream>

#include "common/windows/dll.hpp"

int main(int /*argc*/, char** argv) try {
  stepdown::win32::check_dependencies(argv[1]);
  return 0;
} catch (const stepdown::win32::DllError& error) {
  std::cout << error.what() << (error.culprit == error.kOldDependency ? ": too old" : "") << '\n';
  return 1;
}
