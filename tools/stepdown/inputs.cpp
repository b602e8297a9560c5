#include "tools/stepdown/inputs.hpp"

#include <random>

#include "tools/common/shapes.hpp"

namespace stepdown::tools {

void InputFlags::add_to(CLI::App& app) {
  app.add_option("-i,--input", files, "An input: .npy, ONNX .pb, PNG or JPEG")
      ->type_name("[NAME=]FILE");
  app.add_option("--mean", normalisation.mean, "Subtracted from pixels, which go from 0 to 1")
      ->delimiter(',')
      ->type_name("R,G,B");
  app.add_option("--std", normalisation.deviation, "What pixels are then divided by")
      ->delimiter(',')
      ->check(CLI::PositiveNumber.description(""))
      ->type_name("R,G,B");
}

void InputFlags::add_with_shapes_to(CLI::App& app) {
  add_to(app);
  app.add_option("--shape", shapes, "The shape of an input that is made up")
      ->type_name("NAME=1x3x224x224")
      ->excludes("--input");
}

Inputs InputFlags::read(const Session& session) const {
  std::vector<std::pair<std::string, std::string>> named;
  std::vector<std::string> unnamed;
  for (const std::string& flag : files) {
    const std::size_t equals = flag.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || std::filesystem::exists(flag, ignored)) {
      unnamed.push_back(flag);
    } else {
      named.emplace_back(flag.substr(0, equals), flag.substr(equals + 1));
    }
  }
  const std::vector<Port> ports = session.inputs();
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

  Inputs inputs;
  for (const auto& each : named) {
    // A wrong name is the library's to explain.
    const auto port = std::find_if(ports.begin(), ports.end(),
                                   [&](const Port& one) { return one.name == each.first; });
    inputs.add(each.first,
               read_array(each.second, port != ports.end() ? *port : Port(), normalisation));
  }
  return inputs;
}

Inputs InputFlags::read_or_make_up(const Session& session) const {
  if (!files.empty()) return read(session);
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
