// stepdown new-plugin

#include <fmt/format.h>

#include <iostream>

#include "core/base/text.hpp"
#include "core/os/library.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {
namespace {

std::string replaced(std::string text, std::string_view old, const std::string& with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

void check_plugin_name(const std::string& name) {
  if (name.empty() || name.size() > 40 || std::isalpha(static_cast<unsigned char>(name[0])) == 0 ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    fail_usage("That can't be the name of a backend.", "'" + name + "'",
               "a letter, then up to 39 letters, digits or '_'");
  }
  for (const char* shipped : {"reference", "simd", "onednn", "vulkan", "cublas", "cudnn"}) {
    if (name == shipped)
      fail_usage("Stepdown has a backend of that name.", "'" + name + "'", "another name");
  }
}

// Within the folder of templates.
std::vector<std::filesystem::path> template_files(bool has_own_memory) {
  if (!has_own_memory) return {"CMakeLists.txt", "README.md", "plugin.cpp"};
  return {"CMakeLists.txt", "README.md", "own_memory/plugin.cpp", "own_memory/mock_driver.hpp"};
}

int new_plugin(const std::string& typed, const std::filesystem::path& folder, bool has_own_memory,
               bool json) {
  const std::string name = core::normalised(typed);
  check_plugin_name(name);
  const std::filesystem::path prefix = core::os::own_folder().parent_path();
  std::map<std::filesystem::path, std::string> files;
  for (const std::filesystem::path& source : template_files(has_own_memory)) {
    const std::string text = read_file((prefix / "share/stepdown/template" / source).string());
    const std::filesystem::path file = source.filename();
    files[folder / file] =
        replaced(replaced(text, "@NAME@", name), "@PREFIX@", prefix.generic_string());
    if (std::error_code ignored; !exists(folder / file, ignored)) continue;
    throw Error({.code = "file.unwritable",
                 .message = fmt::format("File '{}' is there already, and nothing was written.",
                                        (folder / file).string()),
                 .remedy = "Choose a new or empty folder."});
  }
  Json written = Json::array();
  for (const auto& [path, text] : files) {
    write_file(path, {text});
    written.push_back(path.string());
  }
  if (json) print_json({{"schema", 1}, {"name", name}, {"files", written}});
  if (!json) {
    std::cout << fmt::format(
        "Wrote the plugin '{0}'. In {1}, run:\n  cmake -B build && cmake --build build\n"
        "  stepdown check-plugin build/libstepdown_{0}{2}\n  STEPDOWN_PLUGIN_PATH=build rtinfo\n",
        name, printable(folder.string()), core::os::kLibrarySuffix);
  }
  return 0;
}

}  // namespace

Command add_new_plugin(CLI::App& parent) {
  struct Flags {
    std::string name;
    std::string folder;
    bool own_memory = false;
    bool json = false;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App& app = *parent.add_subcommand("new-plugin", "Write a working plugin project");
  app.add_option("name", flags->name, "The backend's name")->required()->type_name("NAME");
  app.add_option("folder", flags->folder, "Where to write it")->required()->type_name("DIR");
  app.add_flag("--own-memory", flags->own_memory,
               "For a device with memory of its own, such as a GPU");
  app.add_flag("--json", flags->json, "Print one JSON document");
  return {&app, [flags] {
            return new_plugin(flags->name, path_from_utf8(flags->folder), flags->own_memory,
                              flags->json);
          }};
}

}  // namespace stepdown::tools
