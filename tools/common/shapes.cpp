#include "tools/common/shapes.hpp"

#include <algorithm>
#include <charconv>

#include "tools/common/command.hpp"

namespace stepdown::tools {
namespace {

Shape parse_shape(const std::string& text) {
  Shape shape;
  if (text == "scalar") return shape;
  const char* end = text.data() + text.size();
  for (const char* at = text.data();; ++at) {
    const auto parsed = std::from_chars(at, end, shape.emplace_back());
    at = parsed.ptr;
    if (parsed.ec != std::errc() || shape.back() < 0 ||
        (at != end && std::string_view("xX,").find(*at) == std::string_view::npos)) {
      fail_usage("--shape has a value that can't be used.", "'" + text + "'",
                 "sizes with an x between, as in input=1x3x224x224");
    }
    if (at == end) return shape;
  }
}

// A decoder's past keys or values, whose length is free.
bool is_cache(const Port& port) {
  const bool has_free_rows = port.shape && port.shape->size() >= 4 && port.shape->end()[-2] < 0;
  return has_free_rows && port.name.starts_with("past") &&
         port.name.find("encoder") == std::string::npos;
}

}  // namespace

std::vector<TensorView> input_shapes(const Session& session,
                                     const std::vector<std::string>& flags) {
  const std::vector<Port> ports = session.inputs();
  std::vector<TensorView> inputs;
  for (const std::string& flag : flags) {
    const std::size_t equals = flag.rfind('=');
    const bool named = equals != std::string::npos;
    std::string name = named ? flag.substr(0, equals) : "";
    if (!named && ports.size() == 1) name = ports[0].name;
    inputs.push_back({name, 0, parse_shape(flag.substr(named ? equals + 1 : 0))});
  }
  bool has_a_cache = false;
  for (const Port& port : ports) {
    const auto given = std::find_if(inputs.begin(), inputs.end(),
                                    [&](const TensorView& each) { return each.name == port.name; });
    if (given != inputs.end()) {
      given->type = port.type;
    } else if (port.shape) {
      Shape shape = *port.shape;
      std::replace(shape.begin(), shape.end(), -1, 1);
      if (is_cache(port)) {
        shape.end()[-2] = 0;
        has_a_cache = true;
      } else if (shape != *port.shape) {
        note("taking '" + port.name + "' as " + shape_text(shape) + "; --shape sets another.");
      }
      inputs.push_back({port.name, port.type, std::move(shape)});
    }
  }
  if (has_a_cache) note("taking the key-value cache as empty; --shape sets another.");
  return inputs;
}

}  // namespace stepdown::tools
