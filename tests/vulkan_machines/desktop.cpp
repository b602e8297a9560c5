#include "tests/vulkan_machines/desktop.hpp"

namespace stepdown::test {
namespace {

Path lavapipe_library() {
#ifdef __SANITIZE_ADDRESS__
  return vulkan_stand_in("resident_driver");
#else
  const Path manifest = STEPDOWN_LAVAPIPE_MANIFEST;
  const Path library = Json::parse(read_file(manifest))["ICD"]["library_path"].get<std::string>();
  return library.has_parent_path() ? manifest.parent_path() / library : library;
#endif
}

}  // namespace

Path vulkan_stand_in(const std::string& name) {
  return build_folder() / "tests/vulkan_machines" / ("libvulkan_" + name + ".so");
}

Desktop::Desktop() {
  // The loader is to find its drivers and layers by itself, as on a user's machine.
  for (const char* name : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_INSTANCE_LAYERS",
                           "VK_LOADER_LAYERS_DISABLE", "XDG_CONFIG_HOME", "XDG_DATA_HOME"}) {
    ::unsetenv(name);
  }
  variables = {{"GPUSIM_ROOT", root()},
               {"HOME", root() / "home"},
               {"XDG_CONFIG_DIRS", root() / "etc/xdg"},
               {"XDG_DATA_DIRS", root() / "usr/share"},
               {"STEPDOWN_CACHE_DIR", root() / "cache"},
               {"STEPDOWN_BACKENDS", "vulkan,simd"},
               {"STEPDOWN_PROBE_TIMEOUT", "300"}};
  add_driver("lvp", lavapipe_library());
  add_layer("FAULTS", vulkan_stand_in("fault_layer"));
}

Path Desktop::write(const Path& path, const std::string& contents) const {
  return write_file(root() / path.relative_path(), contents);
}

void Desktop::remove(const Path& path) const {
  ASSERT_GT(std::filesystem::remove_all(root() / path.relative_path()), 0) << path;
}

void Desktop::add_card(const std::string& bus, const std::string& vendor,
                       const std::string& kernel_driver, int node) const {
  const Path folder = Path("/sys/bus/pci/devices") / bus;
  write(folder / "class", "0x030000\n");
  write(folder / "vendor", "0x" + vendor + "\n");
  write(folder / "device", "0x744c\n");
  const std::string bound = kernel_driver.empty() ? "" : "DRIVER=" + kernel_driver + "\n";
  write(folder / "uevent", bound + "PCI_CLASS=30000\n");
  if (kernel_driver.empty()) return;
  const std::string name = "renderD" + std::to_string(node);
  write(folder / "drm" / name / "dev", "226:" + std::to_string(node));
  write("/dev/dri/" + name, "");
}

Path Desktop::add_driver(const std::string& name, const Path& library, bool is_portability) const {
  const Json manifest{{"file_format_version", "1.0.1"},
                      {"ICD",
                       {{"library_path", library},
                        {"api_version", "1.3.0"},
                        {"is_portability_driver", is_portability}}}};
  return write("/usr/share/vulkan/icd.d/" + name + "_icd.json", manifest.dump());
}

Path Desktop::add_layer(const std::string& name, const Path& library) const {
  const Json manifest{
      {"file_format_version", "1.1.2"},
      {"layer",
       {{"name", "VK_LAYER_TEST_" + name},
        {"type", "GLOBAL"},
        {"library_path", library},
        {"api_version", "1.3.0"},
        {"implementation_version", "1"},
        {"description", "A layer of Stepdown's tests"},
        {"functions", {{"vkNegotiateLoaderLayerInterfaceVersion", "stepdown_layer_negotiate"}}},
        {"disable_environment", {{"DISABLE_" + name, "1"}}}}}};
  return write("/usr/share/vulkan/implicit_layer.d/" + name + ".json", manifest.dump());
}

void Desktop::narrow_the_plugin() {
  const Json manifest{{"name", "vulkan"}, {"library", vulkan_stand_in("narrow_plugin")}};
  variables["STEPDOWN_PLUGIN_PATH"] =
      write("/plugins/vulkan.plugin.json", manifest.dump()).parent_path();
}

Finished Desktop::start(const std::vector<std::string>& command, Variables more) const {
  more.insert(variables.begin(), variables.end());
  return execute(command, more);
}

Json Desktop::vulkan(Variables more) const {
  return backend_in(Json::parse(start({"rtinfo", "--json"}, std::move(more)).out), "vulkan");
}

Desktop::Outcome Desktop::run_demo(Variables more) const {
  const Finished run =
      start({"stepdown", "run", demo_file("lenet.onnx"), "-i", demo_file("boot.png"), "--json"},
            std::move(more));
  const Json result = Json::parse(run.out);
  if (result.contains("error")) throw std::runtime_error(run.out);
  EXPECT_TRUE(close(floats({1, 10}, result["outputs"][0]["values"]), expected_scores()));
  return {result["report"]["placement"][0]["backend"], run.err};
}

void expect_reason(const Json& reason, const std::string& code,
                   const std::vector<std::string>& words) {
  ASSERT_TRUE(reason.is_object()) << "no " << code;
  const std::string text = reason.dump();
  EXPECT_EQ(reason["code"], code) << text;
  for (const std::string& each : words) EXPECT_THAT(text, HasSubstr(each));
  for (const char* part : {"message", "found", "required", "remedy"})
    EXPECT_TRUE(reason[part].is_string()) << part << " of " << text;
  EXPECT_THAT(text, testing::Not(testing::ContainsRegex("nvidia-smi|CUDA|Xid|--gpus")));
}

}  // namespace stepdown::test
