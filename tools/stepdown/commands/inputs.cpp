#include "tools/stepdown/commands/inputs.hpp"

#include <random>

#include "tools/common/shapes.hpp"

namespace stepdown::tools {
namespace {

namespace fs = std::filesystem;

std::map<std::string, std::string> files_under(const fs::path& folder, const fs::path& skipped) {
  std::multimap<std::string, fs::path> by_stem;
  std::error_code error;
  for (fs::recursive_directory_iterator
           each(folder, fs::directory_options::skip_permission_denied, error),
       end;
       !error && each != end; each.increment(error)) {
    std::error_code ignored;
    if (each->path().filename().string().starts_with('.') ||
        equivalent(each->path(), skipped, ignored)) {
      each.disable_recursion_pending();
    } else if (!each->is_directory(ignored) && !each->is_other(ignored)) {
      by_stem.emplace(each->path().lexically_relative(folder).replace_extension().string(),
                      each->path());
    }
  }
  if (error || by_stem.empty()) {
    throw Error({.code = "file.unreadable",
                 .message = "Folder '" + folder.string() + "' gives no inputs.",
                 .found = error ? error.message() : "no files",
                 .remedy = "Check the path and the folder's permissions."});
  }
  std::map<std::string, std::string> files;
  for (const auto& [stem, path] : by_stem) {
    std::string name = by_stem.count(stem) == 1 ? stem : path.lexically_relative(folder).string();
    while (!files.emplace(name, path.string()).second) name += '_';
  }
  return files;
}

}  // namespace

std::optional<std::map<std::string, Files>> sets_in_folders(const Files& given,
                                                            const fs::path& skipped) {
  std::map<std::string, Files> sets;
  Files shared;
  for (const auto& [input, path] : given) {
    if (std::error_code ignored; !fs::is_directory(path_from_utf8(path), ignored)) {
      shared.emplace_back(input, path);
      continue;
    }
    for (const auto& [name, file] : files_under(path_from_utf8(path), skipped))
      sets[name].emplace_back(input, file);
  }
  for (auto& [name, files] : sets) files.insert(files.end(), shared.begin(), shared.end());
  return sets.empty() ? std::nullopt : std::optional(sets);
}

void InputFlags::add_to(CLI::App& app) {
  app.add_option("-i,--input", files,
                 "An input: .npy, ONNX .pb, PNG or JPEG; for `run`, also a folder of them")
      ->type_name("[NAME=]FILE");
  app.add_option("--mean", normalisation.mean, "Subtracted from pixels, which go from 0 to 1")
      ->delimiter(',')
      ->type_name("R,G,B");
  app.add_option("--std", normalisation.deviation, "What pixels are then divided by")
      ->delimiter(',')
      ->check(above_zero())
      ->type_name("R,G,B");
}

void InputFlags::add_with_shapes_to(CLI::App& app) {
  add_to(app);
  app.add_option("--shape", shapes, "The shape of an input that is made up")
      ->type_name("NAME=1x3x224x224")
      ->excludes("--input");
}

Files InputFlags::named(const std::vector<Port>& ports) const {
  Files named;
  std::vector<std::string> unnamed;
  for (const std::string& flag : files) {
    const std::size_t equals = flag.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || std::filesystem::exists(path_from_utf8(flag), ignored)) {
      unnamed.push_back(flag);
    } else {
      named.emplace_back(flag.substr(0, equals), flag.substr(equals + 1));
    }
  }
  auto next = unnamed.begin();
  for (const Port& port : ports) {
    const auto has_its_name = [&](const auto& each) { return each.first == port.name; };
    if (next != unnamed.end() && std::none_of(named.begin(), named.end(), has_its_name)) {
      named.emplace_back(port.name, *next++);
    }
  }
  if (next != unnamed.end()) {
    fail_usage("There are more files than the model has inputs.",
               std::to_string(files.size()) + " files", std::to_string(ports.size()));
  }

  return named;
}

Inputs InputFlags::read(const Session& session, const Files& given) const {
  const std::vector<Port> ports = session.inputs();
  Inputs inputs;
  for (const auto& each : given) {
    // A wrong name is the library's to explain.
    const auto port = std::find_if(ports.begin(), ports.end(),
                                   [&](const Port& one) { return one.name == each.first; });
    inputs.add(each.first,
               read_array(each.second, port != ports.end() ? *port : Port(), normalisation));
  }
  return inputs;
}

Inputs InputFlags::read_or_make_up(const Session& session) const {
  if (!files.empty()) return read(session, named(session.inputs()));
  std::mt19937 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  Inputs inputs;
  for (const TensorView& view : input_shapes(session, shapes)) {
    core::check_size(view.shape);
    const core::TensorType type{view.type != 0 ? view.type : STEPDOWN_FLOAT32, view.shape};
    const Tensor reals({STEPDOWN_FLOAT64, view.shape});
    const std::span values(reinterpret_cast<double*>(reals.data()),
                           static_cast<std::size_t>(type.count()));
    for (double& value : values) value = is_float(type.type) ? uniform(random) : 0;
    inputs.add(view.name, Tensor::of(type, values));
  }
  return inputs;
}

}  // namespace stepdown::tools
