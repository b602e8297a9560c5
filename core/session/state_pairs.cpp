#include "core/session/state_pairs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/text.hpp"

namespace stepdown::core {
namespace {

// How the names of a cache's outputs and inputs begin, by exporter.
constexpr std::pair<std::string_view, std::string_view> kCachePrefixes[] = {
    {"present.", "past_key_values."},
    {"present_key_values.", "past_key_values."},
    {"present_", "past_"},
    {"present.", "past."}};

std::vector<std::string> names_of(const std::vector<onnx::Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const onnx::Port& port : ports) names.push_back(port.name);
  return names;
}

std::vector<PairNames> cache_names(const onnx::Model& model) {
  const std::vector<std::string> inputs = names_of(model.inputs);
  std::vector<PairNames> pairs;
  for (const onnx::Port& output : model.outputs) {
    for (const auto& [present, past] : kCachePrefixes) {
      if (!output.name.starts_with(present)) continue;
      const std::string input = std::string(past) + output.name.substr(present.size());
      if (std::ranges::count(inputs, input) == 0) continue;
      pairs.emplace_back(output.name, input);
      break;
    }
  }
  if (!pairs.empty()) return pairs;
  throw Error({.code = "argument.invalid",
               .message = "The model has no cache that is known by its names.",
               .found = "the outputs " + quoted(names_of(model.outputs)),
               .required = "outputs 'present.*' and inputs 'past_key_values.*'",
               .remedy = "Say which output feeds which input."});
}

std::size_t position_among(const std::vector<onnx::Port>& ports, const std::string& name,
                           std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &onnx::Port::name);
  if (found != ports.end()) return found - ports.begin();
  throw Error({.code = "argument.invalid",
               .message = fmt::format("The model has no {} '{}'.", kind, name),
               .found = fmt::format("'{}'", name),
               .required = "one of " + quoted(names_of(ports)),
               .remedy = suggestion(name, names_of(ports),
                                    "Give each pair as an output, and the input that it feeds.")});
}

std::vector<StatePair> pairs_named(const onnx::Model& model, std::span<const PairNames> names) {
  std::vector<StatePair> pairs;
  for (const auto& [output_name, input_name] : names) {
    const StatePair pair{.output = position_among(model.outputs, output_name, "output"),
                         .input = position_among(model.inputs, input_name, "input")};
    const auto overlaps = [&](const StatePair& other) {
      return other.input == pair.input || other.output == pair.output;
    };
    if (std::ranges::any_of(pairs, overlaps)) {
      throw Error({.code = "argument.invalid",
                   .message = fmt::format("'{}' or '{}' is in two pairs.", output_name, input_name),
                   .remedy = "Name each once."});
    }
    pairs.push_back(pair);
  }
  return pairs;
}

// The names of the axes of the inputs that the caller gives.
struct GivenAxes {
  GivenAxes(const onnx::Model& model, std::span<const StatePair> pairs) {
    for (std::size_t i = 0; i < model.inputs.size(); ++i) {
      const std::vector<std::string>& names = model.inputs[i].axis_names;
      if (std::ranges::count(pairs, i, &StatePair::input) > 0 || names.empty()) continue;
      first.insert(names[0]);
      all.insert(names.begin(), names.end());
    }
    first.erase("");
    all.erase("");
  }

  std::set<std::string> first;
  std::set<std::string> all;
};

bool is_named_past(const onnx::Port& port) { return port.name.starts_with("past"); }

// Which of a port's free axes is the batch: the one that is named like the first axis of one of the
// caller's inputs, or else the first. None if its only free axis looks like a cache's rows.
std::optional<std::size_t> find_batch_axis(const onnx::Port& port, std::size_t rank,
                                           const std::vector<std::size_t>& free,
                                           const GivenAxes& given) {
  const bool is_usual_for_rows = rank >= 4 && free[0] == rank - 2;
  if (free.size() == 1 && free[0] != 0 && (is_named_past(port) || is_usual_for_rows))
    return std::nullopt;
  for (const std::size_t axis : free) {
    if (given.first.contains(port.axis_names[axis])) return axis;
  }
  return free[0];
}

// A cache's rows lie along a free axis that is neither the batch nor one whose size the caller's
// inputs tell. An input named "past" is a cache whatever its axes are named: exporters often give
// its length the name of the mask's.
std::optional<std::size_t> find_row_axis(const onnx::Port& port, const GivenAxes& given) {
  if (!port.shape) return std::nullopt;
  const std::size_t rank = port.shape->size();
  std::vector<std::size_t> free;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if ((*port.shape)[axis] < 0) free.push_back(axis);
  }
  if (free.empty()) return std::nullopt;

  const std::optional<std::size_t> batch = find_batch_axis(port, rank, free, given);
  std::erase_if(free, [&](std::size_t axis) {
    const bool is_told = !is_named_past(port) && given.all.contains(port.axis_names[axis]);
    return axis == batch || is_told;
  });
  if (free.empty()) return std::nullopt;
  return std::ranges::count(free, rank - 2) > 0 ? rank - 2 : free[0];
}

// The size of a free axis of the state's, as the inputs that were given tell it: by its name, or
// else as the batch.
std::int64_t size_for(const std::string& axis_name, const onnx::Model& model,
                      std::span<const Feed> feeds) {
  std::optional<std::int64_t> batch;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const Shape& shape = feeds[i].type.shape;
    const bool is_scalar = shape.empty() || model.inputs[i].shape == Shape();
    if (!feeds[i].is_given() || is_scalar) continue;
    const std::vector<std::string>& names = model.inputs[i].axis_names;
    const auto named = std::ranges::find(names, axis_name);
    if (!axis_name.empty() && named != names.end()) return shape[named - names.begin()];
    if (!batch) batch = shape[0];
  }
  return batch.value_or(1);
}

}  // namespace

std::vector<StatePair> find_pairs(const onnx::Model& model, std::span<const PairNames> names) {
  return names.empty() ? pairs_named(model, cache_names(model)) : pairs_named(model, names);
}

StateInput::StateInput(const onnx::Model& model, std::span<const StatePair> pairs,
                       std::size_t position)
    : name(model.inputs[position].name),
      row_axis(find_row_axis(model.inputs[position], GivenAxes(model, pairs))),
      is_cross_attention(name.starts_with("past") && (name.find("encoder") != std::string::npos ||
                                                      name.find("cross") != std::string::npos)) {}

Tensor first_value(const onnx::Port& port, std::optional<std::size_t> row_axis,
                   const onnx::Model& model, std::span<const Feed> feeds) {
  if (!port.shape) {
    throw Error({.code = "input.missing",
                 .message = fmt::format("The model doesn't declare the shape of '{}', which the "
                                        "state is to start with.",
                                        port.name),
                 .remedy = "Give that input in the first call."});
  }
  Shape shape = *port.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = size_for(port.axis_names[axis], model, feeds);
  }
  if (row_axis) shape[*row_axis] = 0;
  check_size(shape);
  Tensor zeros({port.type, std::move(shape)});
  std::fill_n(zeros.data(), zeros.type().bytes(), std::byte{0});
  return zeros;
}

}  // namespace stepdown::core
