// simulate MACHINE COMMAND...: runs any command on a simulated machine.

#include <csignal>
#include <iostream>

#include "tests/support/machine.hpp"

int main(int argc, char** argv) try {
  using namespace stepdown::test;
  if (argc < 3 || !machine_descriptions().contains(argv[1])) {
    std::cerr << "usage: simulate MACHINE COMMAND...\n\nThe machines:\n";
    for (const auto& [name, description] : machine_descriptions())
      std::cerr << "  " << name << ": " << description.value("about", "All is well.") << '\n';
    return 2;
  }
  const Machine machine(machine_descriptions().at(argv[1]));
  std::map<std::string, std::string> variables = machine.variables();
  // The system's own programs, and no python3 with real libraries beside it.
  variables["PATH"] += ":/usr/bin:/bin";
  // In the GPU kit, what the simulated driver links is there.
  std::string& libraries = variables["LD_LIBRARY_PATH"];
  libraries += (libraries.empty() ? "" : ":") + (build_folder() / "lib/stepdown/bundled").string();
  // LD_PRELOAD can't name a file in a folder with a space in its name.
  variables["LD_PRELOAD"] = machine.root() / "files.so";
  copy_file(files_library(), variables["LD_PRELOAD"]);
  // Ctrl-C is for the command. The machine's folder is removed after it.
  std::signal(SIGINT, [](int) {});
  const int status = execute_aloud({argv + 2, argv + argc}, variables);
  return status >= 0 ? status : 128 - status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
