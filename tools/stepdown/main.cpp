#include "tools/stepdown/commands.hpp"

int main(int argc, char** argv) {
  namespace tools = stepdown::tools;
  CLI::App app("Runs ONNX models on the best backend that works.", "stepdown");
  app.require_subcommand(0, 1);
  const std::array commands{tools::add_run(app), tools::add_bench(app)};
  return tools::run_command(app, argc, argv, [&] {
    std::string names;
    for (const tools::Command& command : commands) {
      if (command.app->parsed()) return command.body();
      names += (names.empty() ? "" : ", ") + command.app->get_name();
    }
    tools::fail_usage("A command is needed.", "", "one of " + names);
  });
}
