// The subcommands. Each adds itself to the app, and returns what to call if it was chosen.
#pragma once

#include "tools/common/command.hpp"

namespace stepdown::tools {

struct Command {
  const CLI::App* app;
  std::function<int()> body;
};

Command add_run(CLI::App& parent);
Command add_info(CLI::App& parent);
Command add_bench(CLI::App& parent);
Command add_verify(CLI::App& parent);
Command add_train(CLI::App& parent);
Command add_new_plugin(CLI::App& parent);
Command add_check_plugin(CLI::App& parent);

}  // namespace stepdown::tools
