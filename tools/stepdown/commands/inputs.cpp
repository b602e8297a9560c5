#include "tools/stepdown/commands/inputs.hpp"

#include <fmt/format.h>

#include <charconv>
#include <random>

#include "tools/common/shapes.hpp"

namespace stepdown::tools {
namespace {

bool has_input(const Files& files, const std::string& name) {
  return std::ranges::count(files, name, &Files::value_type::first) > 0;
}

// Gives an .npz to each input that is named among its `arrays`, and that has no file yet. False if
// there is none.
bool spread_archive(const std::string& file, const std::vector<std::string>& arrays,
                    const std::vector<Port>& ports, Files& files) {
  const std::size_t before = files.size();
  for (const Port& port : ports) {
    if (!has_input(files, port.name) && std::ranges::count(arrays, port.name) > 0)
      files.emplace_back(port.name, file);
  }
  return files.size() > before;
}

// "224", or "320x240".
PictureSize parse_picture_size(std::string_view text) {
  const auto side = [&](std::string_view digits) {
    int number = 0;
    const char* end = digits.data() + digits.size();
    const bool is_number = std::from_chars(digits.data(), end, number).ptr == end;
    if (is_number && number >= 1 && number <= PictureSize::kMaxSide) return number;
    fail_usage(
        "--size is not the size of a picture.", fmt::format("'{}'", text),
        fmt::format("WIDTHxHEIGHT or one number for both, from 1 to {}", PictureSize::kMaxSide));
  };
  const std::size_t times = text.find('x');
  if (times == std::string_view::npos) return {side(text), side(text)};
  return {side(text.substr(0, times)), side(text.substr(times + 1))};
}

}  // namespace

Port port_named(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found != ports.end() ? *found : Port{name};
}

void InputFlags::add_to(CLI::App& app) {
  app.add_option("-i,--input", files,
                 "An input: .npy, .npz, ONNX .pb, PNG or JPEG; for `run`, also a folder of them")
      ->type_name("[NAME=]FILE");
  app.add_option("--mean", normalisation.mean, "Subtracted from pixels, which go from 0 to 1")
      ->delimiter(',')
      ->type_name("R,G,B");
  app.add_option("--std", normalisation.deviation, "What pixels are then divided by")
      ->delimiter(',')
      ->check(above_zero())
      ->type_name("R,G,B");
  app.add_option_function<std::string>(
         "--size", [this](const std::string& text) { size = parse_picture_size(text); },
         "What pictures are resized to, if the model takes any size")
      ->type_name("WxH");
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
  std::erase_if(unnamed, [&](const std::string& file) {
    return spread_archive(file, arrays_in(file), ports, named);
  });
  auto next = unnamed.begin();
  for (const Port& port : ports) {
    if (next != unnamed.end() && !has_input(named, port.name))
      named.emplace_back(port.name, *next++);
  }
  if (next != unnamed.end()) {
    fail_usage("There are more files than the model has inputs.",
               fmt::format("no input left for '{}'", *next),
               fmt::format("one file or array for each of {} inputs", ports.size()));
  }

  return named;
}

Inputs InputFlags::read(const Session& session, const Files& given) const {
  const std::vector<Port> ports = session.inputs();
  // An .npz from a folder may also hold the inputs that no flag gave.
  Files all = given;
  if (all.size() < ports.size()) {
    const Files flagged = named(ports);
    std::vector<Port> left = ports;
    std::erase_if(left, [&](const Port& port) { return has_input(flagged, port.name); });
    for (const auto& [name, file] : given) {
      const std::vector<std::string> arrays = arrays_in(file);
      if (std::ranges::count(arrays, name) > 0) spread_archive(file, arrays, left, all);
    }
  }

  Inputs inputs;
  bool has_pixels = false;
  bool has_pictures = false;
  for (const auto& [name, file] : all) {
    const Array array = read_array(file, port_named(ports, name), normalisation, size);
    has_pixels = has_pixels || array.is_normalised;
    has_pictures = has_pictures || array.is_picture;
    inputs.add(name, array.values);
  }
  if (!has_pixels) note_unused_normalisation();
  if (!has_pictures) note_unused_size();
  return inputs;
}

void InputFlags::note_unused_normalisation() const {
  if (normalisation != Normalisation()) {
    note(
        "--mean and --std are not applied: they are for pixels that become an input of floats. "
        "Other arrays are taken as they are.");
  }
}

void InputFlags::note_unused_size() const {
  if (size != PictureSize()) note("--size is not applied: it is for PNG and JPEG files.");
}

Inputs InputFlags::read_or_make_up(const Session& session) const {
  if (!files.empty()) return read(session, named(session.inputs()));
  note_unused_normalisation();
  note_unused_size();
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
