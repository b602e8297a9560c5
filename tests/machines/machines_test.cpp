// Each description is run against the unmodified commands, and then again with its remedy applied
// and the same cache.

#include "tests/support/architectures.hpp"
#include "tests/support/machine.hpp"

namespace stepdown::test {
namespace {

// In lower case, and with the machine's own paths.
std::string plain(std::string text, const Machine& machine) {
  const std::string root = machine.root();
  for (std::size_t at = 0; (at = text.find(root)) != std::string::npos;)
    text.erase(at, root.size());
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

void expect_entry(const Machine& machine, const Json& info, const std::string& id,
                  const Json& wanted) {
  const std::size_t colon = id.find(':');
  Json entry = backend_in(info, id.substr(0, colon));
  if (colon != std::string::npos)
    entry = Json(entry["devices"].at(std::stoul(id.substr(colon + 1))));
  entry.erase("probe");
  entry.erase("plugin");
  SCOPED_TRACE(id + " is " + entry.dump());
  EXPECT_EQ(entry["usable"], !wanted.contains("code"));
  EXPECT_EQ(entry["reason"]["code"], wanted.value("code", Json()));
  const std::string text = plain(entry.dump(), machine);
  for (const std::string words : wanted.value("says", Json::array())) {
    EXPECT_TRUE(text.find(plain(words, machine)) != std::string::npos) << "it lacks: " << words;
  }
  for (const std::string words : wanted.value("never", Json::array())) {
    EXPECT_TRUE(text.find(plain(words, machine)) == std::string::npos) << "it says: " << words;
  }
}

void expect_outcome(const Machine& machine, const Json& expect, bool refresh = false) {
  std::map<std::string, std::string> host;
  if (machine.variables().contains("HOST_DOES")) {
    host = {{"HOST_DRIVER", machine.driver()},
            {"LD_PRELOAD", files_library().string() + ":" +
                               (build_folder() / "tests/fakes/libhost.so").string()}};
  }
  std::vector<std::string> command{"rtinfo", "--json"};
  if (refresh) command.emplace_back("--refresh");
  const Finished listed = machine.start(command, host);
  ASSERT_EQ(listed.status, 0) << listed.err;
  const Json info = Json::parse(listed.out);
  EXPECT_EQ(info["selected"], expect["runs_on"]) << backend_in(info, "cudnn")["reason"];
  for (const auto& each : expect.items()) {
    if (each.key().starts_with("cu")) expect_entry(machine, info, each.key(), each.value());
    if (each.key() != "both") continue;
    for (const char* name : {"cudnn", "cublas"}) expect_entry(machine, info, name, each.value());
  }

  const Finished run = machine.start(
      {"stepdown", "run", demo_file("lenet.onnx"), "-i", demo_file("boot.png"), "--json"}, host);
  ASSERT_EQ(run.status, 0) << run.err;
  const Json result = Json::parse(run.out);
  EXPECT_TRUE(close(floats({1, 10}, result["outputs"][0]["values"]), expected_scores()));
  for (const Json& node : result["report"]["placement"])
    EXPECT_EQ(node["backend"], expect["runs_on"]);
  if (expect.value("quiet", false)) {
    EXPECT_EQ(run.err, "");
  } else if (const Json reason = backend_in(info, "cudnn")["reason"]; !reason.is_null()) {
    EXPECT_THAT(run.err, HasSubstr(reason["code"].get<std::string>()));
  }
  for (const std::string words : expect.value("warns", Json::array()))
    EXPECT_THAT(run.err, HasSubstr(words));
}

constexpr int kAnyCuda = 0;

// The machines that are described for kernels from this version of CUDA.
std::vector<std::string> names(int cuda) {
  std::vector<std::string> all;
  for (const auto& [name, description] : machine_descriptions()) {
    if (description.value("kernels", kAnyCuda) != cuda) continue;
    const std::string needed = description.value("needs", "");
    if (needed.empty() || std::getenv(needed.c_str()) != nullptr) all.push_back(name);
  }
  return all;
}

class Machines : public testing::TestWithParam<std::string> {};

TEST_P(Machines, EndAsDescribed) {
  Json description = machine_descriptions().at(GetParam());
  Machine machine(description);
  expect_outcome(machine, description["expect"]);
  if (!description.contains("fix")) return;

  SCOPED_TRACE("after the remedy");
  description.merge_patch(Json(description["fix"]));
  machine.become(description);
  expect_outcome(machine, {{"runs_on", "cudnn:0"}, {"quiet", true}, {"both", Json::object()}},
                 description.value("refresh", false));
}

INSTANTIATE_TEST_SUITE_P(AnyCuda, Machines, testing::ValuesIn(names(kAnyCuda)),
                         [](const auto& name) { return name.param; });
INSTANTIATE_TEST_SUITE_P(ThisCuda, Machines, testing::ValuesIn(names(kernels_cuda())),
                         [](const auto& name) { return name.param; });

Json rtinfo_on(const Machine& machine, const std::map<std::string, std::string>& variables = {}) {
  return Json::parse(machine.start({"rtinfo", "--json"}, variables).out);
}

TEST(SharedCache, UnlikeMachinesEachKeepTheirOwnVerdict) {
  const TemporaryFolder cache;
  const Machine good(machine_descriptions().at("healthy"));
  const Machine bad(machine_descriptions().at("no_driver"));
  for (const bool cached : {false, true}) {
    for (const Machine* machine : {&good, &bad}) {
      const Json info = rtinfo_on(*machine, {{"STEPDOWN_CACHE_DIR", cache.path()}});
      EXPECT_EQ(info["selected"], machine == &good ? "cudnn:0" : "onednn:0");
      EXPECT_EQ(backend_in(info, "cudnn")["probe"]["cached"], cached);
    }
  }
}

TEST(WithoutAWorker, NoGpuPluginEntersTheHostUnlessTheUserOptsIn) {
  const TemporaryFolder copy;
  copy.add_installation();
  std::filesystem::remove(copy / "bin/stepdown-worker");
  const Machine crashing(machine_descriptions().at("driver_crashes"));
  const Json info = Json::parse(crashing.start({copy / "bin/rtinfo", "--json"}).out);
  EXPECT_EQ(backend_in(info, "cublas")["reason"]["code"], "probe.unavailable");
  EXPECT_EQ(info["selected"], "onednn:0");

  const Machine healthy(machine_descriptions().at("healthy"));
  const Finished willing =
      healthy.start({copy / "bin/rtinfo", "--json"}, {{"STEPDOWN_PROBE_IN_HOST", "on"}});
  EXPECT_EQ(Json::parse(willing.out)["selected"], "cudnn:0");
}

TEST(AHostWithAsan, GetsTheGpuThroughAWorkerAndHearsTheCure) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "The worker has it too.";
#endif
  const Machine machine(machine_descriptions().at("healthy"));
  const auto warnings_with = [&](const std::string& option) {
    const Finished host =
        machine.start({build_folder() / "tests/asan_host", demo_file("lenet.onnx")},
                      {{"ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0:" + option}});
    EXPECT_EQ(host.status, 0);
    return host.err;
  };
  EXPECT_THAT(warnings_with(""),
              testing::AllOf(HasSubstr("using cudnn:0 in a worker process"),
                             HasSubstr("protect_shadow_gap=0"), testing::Not(HasSubstr("MiB"))));
  EXPECT_EQ(warnings_with("protect_shadow_gap=0"), "");
}

TEST(ATypeThatFails, GoesToTheNextBackendWithAWarning) {
  const Network network = architecture("LeNet", STEPDOWN_FLOAT16, 1, true);
  const Tensor expected = run(open(network.bytes, only("reference")), network.feeds)[0];
  // oneDNN convolves float16 as float32, and in that form the GPU takes the layers back. These are
  // too small to be worth their copies, so the backends are named.
  for (const auto& [name, backend, convolves] :
       {std::tuple("large_float16_is_nan", "cublas:0", "cublas:0"),
        std::tuple("all_float16_is_nan", "onednn:0", "cudnn:0")}) {
    const Machine machine(machine_descriptions().at(name));
    const Finished ran = machine.start(
        {"stepdown", "run", write_file(machine.root() / "m.onnx", network.bytes), "-i",
         write_file(machine.root() / "x.pb", tensor_proto(network.feeds[0].second)), "--json",
         "--backends", "cudnn,cublas,onednn"});
    const Json result = Json::parse(ran.out);
    EXPECT_TRUE(
        close(floats({1, 10}, result["outputs"][0]["values"], STEPDOWN_FLOAT16), expected, 1e-2));
    EXPECT_EQ(result["report"]["placement"][0]["backend"], convolves);
    EXPECT_THAT(ran.err, HasSubstr(std::string("using ") + backend +
                                   " instead of cudnn:0. This backend's float16 is turned off."));
    EXPECT_THAT(machine.start({"rtinfo"}).out,
                testing::ContainsRegex("cudnn +usable .*\n +This backend's float16 is turned off"));
  }
}

TEST(Rtinfo, TellsOneCauseOnceAndInAFewLines) {
  const Machine machine(machine_descriptions().at("upgraded_not_rebooted"));
  const Finished told = machine.start({"rtinfo"});
  EXPECT_LE(lines_of(told.out).size(), 16U);  // With two for each card that Vulkan misses.
  EXPECT_THAT(told.out,
              testing::ContainsRegex("cudnn +unusable\n +The driver was likely upgraded"));
  EXPECT_THAT(told.out,
              testing::ContainsRegex("remedy +Reboot.\ncublas +unusable\n +As for cudnn"));
  EXPECT_THAT(told.out, testing::EndsWith("Models will run on onednn:0.\n"));
}

TEST(Rtinfo, VerboseNamesEachPlaceSearchedAndEachCopySeen) {
  const Machine machine(machine_descriptions().at("broken_copies_come_first"));
  const std::string told = plain(machine.start({"rtinfo", "--verbose"}).out, machine);
  for (const char* words :
       {"/a/libcublas.so.13.0.2: cublas doesn't load",
        "/b/libcublas.so.13: for another architecture", "/opt/cudnn/lib64: absent",
        "/usr/local/cuda/lib64: searched for libraries", "ld_library_path: '/a:/b:/c'",
        "cuda_visible_devices: unset", "driver 580.65.06"}) {
    EXPECT_THAT(told, HasSubstr(words));
  }
}

TEST(Rtinfo, RequireGivesAStatusAndTheReason) {
  const Machine machine(machine_descriptions().at("old_gpu_first"));
  EXPECT_EQ(machine.start({"rtinfo", "--require", "cudnn", "--require", "cublas:1"}).status, 0);
  const Finished old = machine.start({"rtinfo", "--json", "--require", "cudnn:0"});
  EXPECT_EQ(old.status, 1);
  EXPECT_EQ(Json::parse(old.out)["error"]["code"], "device.too_old");
  EXPECT_THAT(machine.start({"rtinfo", "--require", "cudnn:2"}).err, HasSubstr("device.unknown"));
  EXPECT_EQ(machine.start({"rtinfo", "--require", "cudn"}).status, 2);
}

TEST(Rtinfo, ModelGroupsFiveHundredNodesOnAScreen) {
  ModelWriter model;
  std::string x = model.input("x", {1, 4, 5, 5});
  for (unsigned i = 0; i < 125; ++i) {
    x = model.node("Tanh", {model.node("Conv", {x, model.weight(noise({4, 4, 1, 1}, i))})});
    x = model.node("Tanh",
                   {model.node("Conv", {x, model.weight(noise({4, 2, 1, 1}, i))}, {{"group", 2}})});
  }
  Json description = machine_descriptions().at("cudnn_without_groups");
  description["cards"]["0"].erase("exclusive");
  const Machine machine(description);
  const Finished told = machine.start(
      {"rtinfo", "--model", write_file(machine.root() / "m.onnx", model.output(x).bytes())});
  EXPECT_LE(lines_of(told.out).size(), 24U);
  EXPECT_THAT(told.out, testing::ContainsRegex(
                            "cublas:0 +125 nodes: 125 Conv\n +not on cudnn:0: .*no engine"));
}

}  // namespace
}  // namespace stepdown::test
