// A session of one Relu, on a plugin that misbehaves when its input says so.
#pragma once

#include <fstream>
#include <mutex>

#include "tests/core/probing/rogue.hpp"
#include "tests/plugins/fakes/orders.hpp"

namespace stepdown::test {

using testing::ElementsAre;
using testing::IsEmpty;

using Settings = std::map<std::string, std::string>;

struct Touchy : Rogue {
  explicit Touchy(const Settings& settings = {}, const std::string& manner = "touchy")
      : Rogue(manner), session(open(model(), options(settings))) {}

  static std::string model() {
    ModelWriter writer;
    return writer.output(writer.node("Relu", {writer.input("x", {-1})})).bytes();
  }

  [[nodiscard]] Options options(const Settings& settings) {
    Options made{{"plugin_path", folder.path()},
                 {"cache_dir", cache.path()},
                 {"backends", name + ",reference"}};
    for (const auto& [option, value] : settings) made.set(option, value);
    made.on_message([this](const std::string& line, const Reason& /*reason*/) {
      const std::lock_guard lock(mutex);
      lines.push_back(line);
    });
    return made;
  }

  // Checks the answer, and returns who gave it.
  std::string answer(float order, std::int64_t size = 3, const RunOptions& how = {}) const {
    std::vector<double> given(static_cast<std::size_t>(size), -1);
    std::vector<double> wanted(given.size(), 0);
    given[0] = wanted[0] = order;
    EXPECT_TRUE(
        close(run(session, {{"x", floats({size}, given)}}, how)[0], floats({size}, wanted), 0));
    return backends_of(session);
  }

  [[nodiscard]] bool comes_back() const {
    return eventually([this] { return answer(1) == name + ":0"; });
  }
  [[nodiscard]] pid_t latest_process() const { return std::stoi(processes().back()); }

  std::mutex mutex;
  std::vector<std::string> lines;
  Session session;
};

// A zombie is not: in a container, nothing may collect orphans.
inline bool is_alive(pid_t id) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(id) + "/stat"), status);
  return !status.empty() && status.find(") Z") == std::string::npos;
}

}  // namespace stepdown::test
