#include "core/session/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"

namespace stepdown::core {
namespace {

std::string declared(const onnx::Port& port) {
  return fmt::format("'{}' ({}, {})", port.name, type_info(port.type).name, port.shape_text());
}

// A decoder has an input for each layer's keys and values.
std::string first_few(std::vector<std::string> parts) {
  constexpr std::size_t kFew = 8;
  if (parts.size() <= kFew) return join(parts);
  const std::size_t others = parts.size() - kFew;
  parts.resize(kFew);
  return fmt::format("{}, and {} more", join(parts), others);
}

std::size_t position_of(const onnx::Model& model, std::string_view name) {
  if (name.empty() && model.inputs.size() == 1) return 0;
  for (std::size_t i = 0; i < model.feedable_count(); ++i) {
    if (model.feedable(i).name == name) return i;
  }
  std::vector<std::string> names;
  std::vector<std::string> described;
  for (const onnx::Port& input : model.inputs) {
    names.push_back(input.name);
    described.push_back(declared(input));
  }
  throw Error({.code = "input.missing",
               .message = name.empty() ? fmt::format("An input has no name, and the model has {}.",
                                                     names.size())
                                       : fmt::format("The model has no input '{}'.", name),
               .found = name.empty() ? "no name" : fmt::format("'{}'", name),
               .required = names.empty() ? "no input" : first_few(described),
               .remedy = suggestion(name, names, "Name each input as the model does.")});
}

void check_data(const onnx::Port& port, const Argument& argument, const TensorType& type) {
  const std::size_t bytes = argument.feed.data != nullptr ? argument.bytes : 0;
  if (bytes == type.bytes()) return;
  throw Error({.code = "input.shape",
               .message = fmt::format("Input '{}' has the wrong amount of data.", port.name),
               .found = fmt::format("{} bytes", bytes),
               .required = fmt::format("{} bytes for {}", type.bytes(), type.text()),
               .remedy = "Give the shape that the data has."});
}

}  // namespace

void check_feed(const onnx::Port& port, const TensorType& given) {
  if (given.type != port.type) {
    throw Error({.code = "input.type",
                 .message = fmt::format("Input '{}' has the wrong type.", port.name),
                 .found = onnx::type_name(given.type),
                 .required = onnx::type_name(port.type),
                 .remedy = fmt::format("Convert it to {}.", onnx::type_name(port.type))});
  }
  const auto fits = [](std::int64_t wanted, std::int64_t size) {
    return wanted < 0 || wanted == size;
  };
  // Many apps give a scalar the shape [1], which ONNX Runtime lets through as it is.
  const auto is_one = [](std::int64_t size) { return size == 1; };
  const bool passes_as_scalar = port.shape == Shape() && std::ranges::all_of(given.shape, is_one);
  if (port.shape && !std::ranges::equal(*port.shape, given.shape, fits) && !passes_as_scalar) {
    throw Error({.code = "input.shape",
                 .message = fmt::format("Input '{}' has the wrong shape.", port.name),
                 .found = shape_text(given.shape),
                 .required = port.shape_text(),
                 .remedy = "Reshape or resize it to what the model was made for."});
  }
  try {
    check_size(given.shape);
  } catch (const Error& error) {
    Reason reason = error.reason();
    reason.message = fmt::format("Input '{}': {}", port.name, reason.message);
    throw Error(std::move(reason));
  }
}

void check_none_missing(const onnx::Model& model, std::span<const Feed> feeds, Purpose purpose,
                        const onnx::Selection* selection) {
  std::vector<std::string> given;
  std::vector<std::string> missing;
  std::vector<std::string> described;
  bool lacks_a_cache = false;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    if (selection != nullptr && !selection->inputs[i]) continue;
    const onnx::Port& port = model.inputs[i];
    const bool is_given = feeds[i].is_given();
    (is_given ? given : missing).push_back("'" + port.name + "'");
    if (is_given) continue;
    described.push_back(declared(port));
    if (port.name.starts_with("past")) lacks_a_cache = true;
  }
  if (missing.empty()) return;
  const char* remedy = "Give every input of the model.";
  if (lacks_a_cache)
    remedy = "Give every input of the model, or run it with a state, which gives the past.";
  if (purpose != Purpose::kRun) remedy = "Give a shape for every input with free sizes.";
  throw Error({.code = "input.missing",
               .message = fmt::format(fmt::runtime(missing.size() == 1 ? "Input {} is missing."
                                                                       : "Inputs {} are missing."),
                                      first_few(missing)),
               .found = given.empty() ? "no input" : "only " + first_few(given),
               .required = first_few(described),
               .remedy = remedy});
}

BoundInputs bind_given_inputs(const onnx::Model& model, std::span<const Argument> arguments,
                              Purpose purpose) {
  BoundInputs bound{std::vector<Feed>(model.feedable_count()), {}};
  for (const Argument& argument : arguments) {
    // Callers mostly keep the model's order.
    const auto index = static_cast<std::size_t>(&argument - arguments.data());
    const bool in_place = index < model.inputs.size() && model.inputs[index].name == argument.name;
    const std::size_t position = in_place ? index : position_of(model, argument.name);
    const onnx::Port& port = model.feedable(position);
    Feed& feed = bound.feeds[position];
    if (feed.is_given()) {
      throw Error({.code = "argument.invalid",
                   .message = fmt::format("Input '{}' is given twice.", port.name),
                   .remedy = "Give each input once."});
    }
    feed = argument.feed;
    if (purpose == Purpose::kPrepare && feed.type.type == 0) feed.type.type = port.type;
    check_feed(port, feed.type);
    if (purpose == Purpose::kRun || feed.data != nullptr) check_data(port, argument, feed.type);
    if (argument.device) {
      feed.data = nullptr;
      bound.on_device[position] = &argument;
    } else if (reinterpret_cast<std::uintptr_t>(feed.data) % type_info(port.type).bytes != 0) {
      feed.data = bound.copies.emplace_back(feed.type, feed.data).data();
    }
  }
  return bound;
}

BoundInputs bind_inputs(const onnx::Model& model, std::span<const Argument> arguments,
                        Purpose purpose) {
  BoundInputs bound = bind_given_inputs(model, arguments, purpose);
  for (std::size_t i = 0; purpose == Purpose::kPrepare && i < model.inputs.size(); ++i) {
    const onnx::Port& port = model.inputs[i];
    if (bound.feeds[i].is_given() || !port.is_fixed()) continue;
    bound.feeds[i].type = {port.type, port.shape.value_or(Shape())};
    check_feed(port, bound.feeds[i].type);
  }
  check_none_missing(model, bound.feeds, purpose);
  return bound;
}

}  // namespace stepdown::core
