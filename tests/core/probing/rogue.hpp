// A folder with one misbehaving plugin, and a cache of its own.
#pragma once

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {

struct Rogue {
  explicit Rogue(const std::string& manner)
      : name(manner), file(folder.add_plugin("rogue", name)) {}

  [[nodiscard]] std::map<std::string, std::string> variables() const {
    return {{"STEPDOWN_PLUGIN_PATH", folder.path()},
            {"STEPDOWN_CACHE_DIR", cache.path()},
            {"STEPDOWN_BACKENDS", name + ",reference"}};
  }

  // Runs a command with these variables, or others in their place.
  [[nodiscard]] Finished start(const std::vector<std::string>& command,
                               std::map<std::string, std::string> others = {}) const {
    others.merge(variables());
    return execute(command, others);
  }

  // Its entry in the JSON of a new `rtinfo`.
  [[nodiscard]] Json entry(const std::map<std::string, std::string>& others = {}) const {
    return backend_in(Json::parse(start({"rtinfo", "--json"}, others).out), name);
  }

  // The ids of the processes that have loaded it, or of the children that it left.
  [[nodiscard]] std::vector<std::string> processes(const std::string& suffix = ".log") const {
    const Path log = file.string() + suffix;
    return exists(log) ? lines_of(read_file(log)) : std::vector<std::string>();
  }

  TemporaryFolder folder;
  TemporaryFolder cache;
  std::string name;
  Path file;
};

}  // namespace stepdown::test
