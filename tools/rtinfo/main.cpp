// rtinfo: what works on this machine, and why the rest doesn't.

#include <unistd.h>

#include <iostream>

#include "tools/common/shapes.hpp"
#include "tools/rtinfo/text.hpp"

namespace stepdown::tools {
namespace {

struct Flags {
  CommonFlags common;
  bool verbose = false;
  std::string model;
  std::vector<std::string> shapes;
};

int inform(const Flags& flags) {
  Options options = flags.common.options();
  Json info = Json::parse(backends(options));
  if (!flags.common.json) {
    std::cout << backends_text(info,
                               ::isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr)
              << std::flush;
  }
  if (!flags.model.empty()) {
    const Session session(flags.model, options.on_message({}));
    session.prepare(input_shapes(session, flags.shapes));
    info["report"] = Json::parse(session.report());
    if (!flags.common.json) std::cout << '\n' << placement_text(info["report"], flags.verbose);
  }
  if (flags.common.json) print_json(info);
  return 0;
}

}  // namespace
}  // namespace stepdown::tools

int main(int argc, char** argv) {
  namespace tools = stepdown::tools;
  tools::Flags flags;
  CLI::App app("Shows which backends work on this machine, and why the others don't.", "rtinfo");
  flags.common.add_to(app);
  app.add_flag("-v,--verbose", flags.verbose, "Add all that a bug report needs");
  CLI::Option* model =
      app.add_option("--model", flags.model, "Show where this model's nodes would run")
          ->type_name("FILE");
  app.add_option("--shape", flags.shapes, "The shape of one of its inputs")
      ->type_name("NAME=1x3x224x224")
      ->needs(model);
  return tools::run_command(app, argc, argv, [&] { return tools::inform(flags); });
}
