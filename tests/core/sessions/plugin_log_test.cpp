// A plugin's log, in the host's process and in a worker.

#include <thread>

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

class PluginLogs : public testing::TestWithParam<const char*> {
 protected:
  Session open_relu_on(const std::string& flaw, const std::string& level) {
    folder.add_plugin("flawed_npu", flaw);
    Options options = only(flaw);
    options.set("plugin_path", folder.path()).set("isolate", GetParam());
    if (!level.empty()) options.set("plugin_log", level);
    options.on_message(
        [this, caller = std::this_thread::get_id()](std::string_view line, const Reason& reason) {
          EXPECT_EQ(reason.code, "backend.log");
          EXPECT_EQ(std::this_thread::get_id(), caller);
          lines.emplace_back(line);
        });
    return open(relu(), options);
  }

  static std::string relu() {
    ModelWriter model;
    return model.output(model.node("Relu", {model.input("x", {-1})})).bytes();
  }

  TemporaryFolder folder;
  std::vector<std::string> lines;
};

TEST_P(PluginLogs, WarningsReachTheCallbackFromAnyThread) {
  const Session session = open_relu_on("chatty", "");
  EXPECT_THAT(lines, testing::ElementsAre("stepdown: chatty:0: first line",
                                          "stepdown: chatty:0: second line"));
  lines.clear();
  run(session, {{"x", noise({4}, 1)}});
  EXPECT_THAT(lines, testing::ElementsAre("stepdown: chatty:0: from the queue's thread"));
}

TEST_P(PluginLogs, DebugLinesComeOnRequestAndNameTheOp) {
  run(open_relu_on("npu", "debug"), {{"x", noise({4}, 1)}});
  EXPECT_THAT(lines, testing::ElementsAre("stepdown: npu:0: launching Relu"));
}

TEST_P(PluginLogs, CanBeTurnedOff) {
  run(open_relu_on("chatty", "off"), {{"x", noise({4}, 1)}});
  EXPECT_THAT(lines, testing::IsEmpty());
}

TEST_P(PluginLogs, TheLastLineBeforeACrashIsPrinted) {
  folder.add_plugin("flawed_npu", "dies");
  const Finished run =
      execute({"stepdown", "bench", write_file(folder / "relu.onnx", relu()), "--shape", "x=13",
               "--backends", "dies", "--strict"},
              {{"STEPDOWN_PLUGIN_PATH", folder.path()}, {"STEPDOWN_ISOLATE", GetParam()}});
  EXPECT_THAT(run.err, HasSubstr("stepdown: dies:0: about to die\n"));
}

INSTANTIATE_TEST_SUITE_P(Isolate, PluginLogs, testing::Values("off", "on"),
                         [](const auto& value) { return value.param; });

TEST(PluginLogOfAProbe, IsShownByRtinfo) {
  const TemporaryFolder folder;
  folder.add_plugin("flawed_npu", "npu");
  const Finished run = execute({"rtinfo", "--verbose"}, {{"STEPDOWN_PLUGIN_PATH", folder.path()},
                                                         {"STEPDOWN_PLUGIN_LOG", "debug"}});
  EXPECT_THAT(run.out, testing::ContainsRegex("printed +listing"));
}

}  // namespace
}  // namespace stepdown::test
