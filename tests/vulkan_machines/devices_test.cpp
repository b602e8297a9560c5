// lavapipe in the guise of a GPU, sound or faulty.

#include "core/probe/probe.hpp"
#include "tests/vulkan_machines/desktop.hpp"

namespace stepdown::test {
namespace {

Json tier_named(const Json& device, const std::string& name) {
  for (const Json& tier : device["tiers"]) {
    if (tier["name"] == name) return tier;
  }
  throw std::runtime_error("no tier " + name + " in " + device.dump());
}

// One test, so that the three share their verdicts.
TEST(Devices, AGpuIsTakenIfItWinsTheRaceOrIsNamedAndThenWithoutItsWrongTier) {
  Desktop desktop;
  desktop.narrow_the_plugin();
  desktop.variables["VULKAN_FAULTS"] =
      "integrated no_subgroups wrong:VK_KHR_shader_integer_dot_product";
  desktop.variables["STEPDOWN_THREADS"] = "1";

  const Json loser = desktop.vulkan()["devices"][0];
  EXPECT_THAT(loser["facts"], testing::StartsWith("integrated"));
#ifndef __SANITIZE_ADDRESS__  // There, simd is unoptimised and lavapipe wins.
  expect_reason(loser["reason"], "device.too_slow", {"on simd:0 with 1 thread", "vulkan:0"});
  const Desktop::Outcome by_default = desktop.run_demo();
  EXPECT_EQ(by_default.backend, "simd:0");
  EXPECT_EQ(by_default.warnings, "");
#endif

  const Variables named{{"STEPDOWN_BACKENDS", "vulkan:0,simd"}};
  const Json device = desktop.vulkan(named)["devices"][0];
  EXPECT_EQ(tier_named(device, "float32")["usable"], true);
  expect_reason(tier_named(device, "subgroups")["reason"], "tier.unavailable", {"llvmpipe"});
  expect_reason(tier_named(device, "integer_dot")["reason"], "selftest.wrong_result");
  const Desktop::Outcome by_name = desktop.run_demo(named);
  EXPECT_EQ(by_name.backend, "vulkan:0");
  EXPECT_THAT(lines_of(by_name.warnings), testing::ElementsAre(HasSubstr("'integer_dot'")));

  // A CPU backend that sleeps in the race for several times as long as lavapipe took.
  const int milliseconds = 500 + static_cast<int>(loser["race"]["seconds"].get<double>() * 3000);
  const TemporaryFolder plugins;
  const Json manifest{
      {"name", "slow"},
      {"library", plugins.add_plugin("paced", "cpu" + std::to_string(milliseconds)).filename()},
      {"safe_in_host", true}};
  write_file(plugins / "slow.plugin.json", manifest.dump());
  const Variables slow_cpu{{"STEPDOWN_BACKENDS", "vulkan,slow"},
                           {"STEPDOWN_PLUGIN_PATH", plugins.path().string() + ":" +
                                                        desktop.variables["STEPDOWN_PLUGIN_PATH"]},
                           {"PACED_PLUGIN", build_folder() / "lib/stepdown/libstepdown_simd.so"}};
  EXPECT_EQ(desktop.run_demo(slow_cpu).backend, "vulkan:0");
}

TEST(Devices, AGpuThatOnlyEmulatesIntegerDotProductsLacksTheirTier) {
  Desktop desktop;
  desktop.narrow_the_plugin();
  desktop.variables["VULKAN_FAULTS"] = "discrete emulated_dots";
  const Json device = desktop.vulkan({{"STEPDOWN_BACKENDS", "vulkan:0"}})["devices"][0];
  expect_reason(tier_named(device, "integer_dot")["reason"], "tier.unavailable", {"fast integer"});
}

// The input and the result are 32 MiB each, so they don't fit in one buffer.
TEST(Devices, ARunThatIsLargerThanABufferMayBeIsSpreadOverSeveral) {
  Desktop desktop;
  desktop.narrow_the_plugin();
  desktop.variables["VULKAN_FAULTS"] = "small_buffers";
  const Inhabitant here(desktop);
  const Options isolated{{"backends", "vulkan:0"}, {"strict", "on"}, {"isolate", "on"}};
  const Json vulkan = backend_in(Json::parse(backends(isolated)), "vulkan");
  EXPECT_EQ(vulkan["devices"][0]["max_allocation_bytes"], 48 << 20);

  const Shape shape{2048, 4096};
  ModelWriter model;
  model.output(model.node("Relu", {model.input("x", shape)}));
  const Feeds feeds{{"x", noise(shape, 1)}};
  EXPECT_TRUE(close(result_of(model, feeds, isolated), result_of(model, feeds, only("simd")), 0));
}

TEST(Devices, OneThatFailsInItsSelfTestSaysWhy) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"full:vkAllocateMemory", "device.out_of_memory", "MiB more"},
      {"lose:vkQueueSubmit", "device.lost", "VK_ERROR_DEVICE_LOST from vkQueueSubmit"},
      {"stall:vkWaitForFences", "device.lost", "never finished"},
      {"fail:vkCreateDevice", "driver.failed", "VK_ERROR_INITIALIZATION_FAILED"},
      {"fail:vkCreateInstance", "driver.failed", "from vkCreateInstance"}};
  for (const auto& [fault, code, words] : cases) {
    Desktop desktop;
    desktop.variables["VULKAN_FAULTS"] = std::string("discrete ") + fault;
    const Desktop::Outcome outcome = desktop.run_demo();
    EXPECT_EQ(outcome.backend, "simd:0");
    EXPECT_THAT(outcome.warnings, HasSubstr(code));
    expect_reason(desktop.vulkan()["reason"], code, {words});
  }
}

TEST(Devices, ALayerThatCrashesOnlyOnceThereIsWorkIsNamed) {
  Desktop desktop;
  desktop.narrow_the_plugin();
  const Json vulkan = desktop.vulkan(
      {{"VULKAN_FAULTS", "crash:vkQueueSubmit"}, {"STEPDOWN_BACKENDS", "vulkan:0,simd"}});
  expect_reason(vulkan["reason"], "probe.crashed", {"while testing", "Set DISABLE_FAULTS=1"});
}

TEST(Devices, TwinsThatTheDriverDoesNotTellApartGetATokenAndAMemoryEach) {
  Desktop desktop;
  desktop.variables["VULKAN_FAULTS"] = "twins full:vkCreateDevice";
  const Inhabitant here(desktop);
  const core::PluginEntry entry{"vulkan", 0, build_folder() / "lib/stepdown/libstepdown_vulkan.so"};
  const core::Options options = core::Options().resolved();
  const core::Verdict verdict = core::probe_chosen(entry, options, core::probe(entry, options),
                                                   std::array<std::size_t, 1>{1});
  ASSERT_EQ(verdict.devices.size(), 2);
  EXPECT_NE(verdict.devices[0].token, verdict.devices[1].token);
  EXPECT_NE(verdict.devices[0].domain, verdict.devices[1].domain);
  // Another process has found the second by its token, and has come as far as the fault.
  EXPECT_EQ(verdict.why_unusable(1).code, "device.out_of_memory");
}

}  // namespace
}  // namespace stepdown::test
