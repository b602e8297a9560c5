#include "core/plugin/catalog.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "common/folder.hpp"
#include "core/base/text.hpp"
#include "core/os/library.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

constexpr std::int64_t kFirst = INT64_MAX;

// libstepdown_acme.so is "acme".
std::string name_from_file(const os::Path& file) {
  std::string name = normalised(os::utf8(file.stem()));
  for (const std::string_view prefix : {"lib", "stepdown_", "stepdown-"}) {
    if (name.starts_with(prefix) && name != prefix) name.erase(0, prefix.size());
  }
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == ':' || c == ',' || c == '.'; }, '_');
  return name;
}

PluginEntry invalid_manifest(const os::Path& path, const std::string& problem) {
  return {.name = name_from_file(path.stem()),
          .priority = kFirst,
          .file = path,
          .reason = Reason{.code = "plugin.invalid",
                           .message = "The plugin's manifest can't be read.",
                           .found = fmt::format("{} in {}", problem, os::utf8(path)),
                           .required = R"({"name": TEXT, "priority": NUMBER, "library": FILE})",
                           .remedy = "Reinstall the plugin, or correct or remove that file."}};
}

// It stands for the plugins that may be there, so that the user hears of them.
PluginEntry unreadable_folder(const os::Path& folder, std::error_code error) {
  return {.name = "unreadable_folder",
          .priority = kFirst,
          .file = folder,
          .reason = Reason{.code = "file.unreadable",
                           .message = "A folder of plugins can't be listed.",
                           .found = fmt::format("{}: {}", os::utf8(folder), error.message()),
                           .required = "a readable folder",
                           .remedy = "Correct its permissions, or take it off the plugins' path."}};
}

// The fields of a JSON object, with null for one that is an array or an object itself. They are
// taken from the parser as it goes, and it is told to keep none: core/base/json.hpp says why.
std::optional<std::map<std::string, nlohmann::json>> read_fields(const std::string& text) {
  using Event = nlohmann::json::parse_event_t;
  std::map<std::string, nlohmann::json> fields;
  nlohmann::json* current_field = nullptr;
  // The object itself is at depth 0, and its own fields at 1. True keeps a value in the tree.
  const auto collect = [&](int depth, Event event, nlohmann::json& parsed) {
    if (depth == 1 && event == Event::key) {
      current_field = &fields[parsed.get<std::string>()];
      *current_field = nullptr;
    } else if (depth == 1 && event == Event::value && current_field != nullptr) {
      *current_field = std::move(parsed);
    }
    return depth == 0;
  };
  if (!nlohmann::json::parse(text, collect, false).is_object()) return std::nullopt;
  return fields;
}

PluginEntry read_manifest(const os::Path& path) {
  auto fields = read_fields(os::read_text(path).value_or(""));
  if (!fields) return invalid_manifest(path, "no JSON object");
  const auto field = [&](const char* name, const nlohmann::json& otherwise = nullptr) {
    return fields->try_emplace(name, otherwise).first->second;
  };
  PluginEntry entry;
  std::string remedy;
  try {
    entry.name = normalised(field("name").get<std::string>());
    entry.priority = field("priority", kFirst).get<std::int64_t>();
    entry.file = path.parent_path() / os::path_from_utf8(field("library").get<std::string>());
    entry.safe_in_host = field("safe_in_host", false).get<bool>();
    entry.dlpack_device = field("dlpack_device", 0).get<std::int32_t>();
    entry.standby = field("standby", false).get<bool>();
    remedy = field("not_built", "").get<std::string>();
  } catch (const nlohmann::json::exception&) {
    return invalid_manifest(path, "a field that is missing or of the wrong type");
  }
  if (entry.name.empty() || entry.name.find_first_of(":,.") != std::string::npos) {
    return invalid_manifest(path, "a name that is empty or has ':', ',' or '.'");
  }
  std::error_code ignored;
  if (!remedy.empty()) {
    entry.reason = {.code = "plugin.not_built",
                    .message = "This plugin was left out of this build.",
                    .remedy = remedy};
  } else if (!std::filesystem::exists(entry.file, ignored)) {
    entry.reason = {.code = "library.missing",
                    .message = "The plugin's file is missing.",
                    .found = fmt::format("only its manifest, {}", os::utf8(path)),
                    .required = os::utf8(entry.file),
                    .remedy = "Put the file back, or rebuild or reinstall the plugin."};
  }
  return entry;
}

// What a plugin links may lie beside it, and on Windows has to.
bool is_a_dependency(const os::Path& library, const std::set<os::Path>& files) {
  return std::any_of(files.begin(), files.end(), [&](const os::Path& other) {
    if (other == library || other.extension() != os::kLibrarySuffix) return false;
    try {
      return std::ranges::any_of(os::needed_libraries(other),
                                 [&](const auto& name) { return os::is_named(library, name); });
    } catch (const os::LoadError&) {
      return false;
    }
  });
}

std::vector<PluginEntry> entries_in(const os::Path& folder) {
  std::error_code error;
  const std::vector<os::Path> listed = paths::list_folder(folder, error);
  const std::set<os::Path> files(listed.begin(), listed.end());
  if (os::is_shortage(error)) throw std::system_error(error);
  const bool is_absent =
      error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
  if (error && !is_absent) return {unreadable_folder(folder, error)};

  std::vector<PluginEntry> entries;
  std::set<os::Path> claimed;
  for (const os::Path& file : files) {
    if (!os::utf8(file.filename()).ends_with(".plugin.json")) continue;
    entries.push_back(read_manifest(file));
    claimed.insert(entries.back().file);
  }
  for (const os::Path& file : files) {
    if (file.extension() != os::kLibrarySuffix || claimed.contains(file)) continue;
    if (!is_a_dependency(file, files)) entries.push_back({name_from_file(file), kFirst, file});
  }
  return entries;
}

// The CPU plugin that needs no other library, and so the one that every installation can have.
constexpr const char* kBasicPlugin = "simd";

PluginEntry missing_cpu_plugin(const std::vector<os::Path>& folders, bool found_others) {
  const os::Path folder = os::own_folder() / "stepdown";
  std::vector<std::string> searched;
  searched.reserve(folders.size());
  for (const os::Path& each : folders) searched.push_back(os::utf8(each));
  const char* lacking = found_others ? "no simd plugin" : "no plugins";
  return {.name = kBasicPlugin,
          .file = folder / fmt::format("libstepdown_{}{}", kBasicPlugin, os::kLibrarySuffix),
          .reason = Reason{.code = "plugin.missing",
                           .message = fmt::format(
                               "Stepdown finds {}, and `reference` is many times slower.", lacking),
                           .found = fmt::format("{} in {}", lacking, join(searched)),
                           .required = "the folder `stepdown` beside the library, with its plugins",
                           .remedy = "Ship that folder with the app, as CMake's stepdown_bundle() "
                                     "does, or name it in STEPDOWN_PLUGIN_PATH. To do without, set "
                                     "`backends` to `reference`."},
          .safe_in_host = true};
}

}  // namespace

std::vector<os::Path> plugin_folders(std::vector<os::Path> configured) {
  if (!os::own_folder().empty()) configured.push_back(os::own_folder() / "stepdown");
  return configured;
}

std::vector<PluginEntry> find_plugins(const std::vector<os::Path>& folders) {
  std::vector<PluginEntry> plugins;
  std::set<std::string> names{reference::kName};
  for (const os::Path& folder : folders) {
    for (PluginEntry& entry : entries_in(folder)) {
      if (names.insert(entry.name).second) plugins.push_back(std::move(entry));
    }
  }
  std::stable_sort(plugins.begin(), plugins.end(),
                   [](const auto& a, const auto& b) { return a.priority > b.priority; });
  plugins.push_back({reference::kName});
  return plugins;
}

std::vector<PluginEntry> installed_plugins(const std::vector<os::Path>& configured) {
  const std::vector<os::Path> folders = plugin_folders(configured);
  std::vector<PluginEntry> plugins = find_plugins(folders);
  // Such an entry either serves the CPU, or has a reason of its own to tell.
  const auto speaks_for_the_cpu = [&](const PluginEntry& entry) {
    const bool is_unreadable_folder = std::ranges::count(folders, entry.file) > 0;
    return entry.safe_in_host || entry.name == kBasicPlugin || is_unreadable_folder;
  };
  if (std::ranges::none_of(plugins, speaks_for_the_cpu))
    plugins.insert(plugins.end() - 1, missing_cpu_plugin(folders, plugins.size() > 1));
  return plugins;
}

}  // namespace stepdown::core
