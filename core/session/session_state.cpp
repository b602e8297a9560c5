#include "core/session/session_state.hpp"

#include <fmt/format.h>

#include <algorithm>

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

bool is_declared_as_cache(const onnx::Port& input) {
  return input.shape && input.shape->size() >= 4 && input.shape->end()[-2] < 0;
}

}  // namespace

SessionState::InUse::InUse(SessionState& state) : flag_(state.is_in_use_) {
  if (!flag_.exchange(true)) return;
  throw Error({.code = "argument.invalid",
               .message = "Another call is using this state.",
               .remedy = "Give each conversation, and so each thread, a state of its own."});
}

SessionState::SessionState(std::uint64_t session, const onnx::Model& model,
                           std::span<const PairNames> names)
    : SessionState(session, names.empty() ? pairs_named(model, cache_names(model))
                                          : pairs_named(model, names)) {
  for (const StatePair& pair : pairs_) {
    const onnx::Port& input = model.inputs[pair.input];
    entries_.push_back({input.name, is_declared_as_cache(input)});
  }
}

std::unique_ptr<SessionState> SessionState::copy() {
  const InUse in_use(*this);
  std::unique_ptr<SessionState> made(new SessionState(session_, pairs_));
  for (const Entry& each : entries_)
    made->entries_.push_back({each.name, each.has_rows, each.tensor.copy(), each.has_changed});
  made->note_length();
  return made;
}

// The caches of a decoder's own tokens are all as long as the first. One of another length may stay
// only if it never changes, as the keys of an encoder's output don't.
void SessionState::rewind(std::int64_t length) {
  const InUse in_use(*this);
  if (length < 0 || length > length_) {
    throw Error({.code = "argument.invalid",
                 .message = "A state can only go back to a length that it has had.",
                 .found = std::to_string(length),
                 .required = fmt::format("0 to {}", length_.load()),
                 .remedy = "Give the number of tokens to keep."});
  }
  if (length == 0) {
    for (Entry& each : entries_) each = {std::move(each.name), each.has_rows};
    return note_length();
  }
  if (length == length_) return;
  const auto has_each_token = [&](const Entry& each) {
    return each.has_rows && each.tensor.has_value() && each.tensor.length() == length_;
  };
  for (const Entry& each : entries_) {
    if (has_each_token(each) || (each.has_rows && !each.has_changed)) continue;
    throw Error(
        {.code = "argument.invalid",
         .message = fmt::format("'{}' has no row for each token, and so can't go back.", each.name),
         .found = each.tensor.type().text(),
         .remedy = "Rewind to 0, or keep a copy of the state to go back to."});
  }
  for (Entry& each : entries_) {
    if (has_each_token(each)) each.tensor.truncate(length);
  }
  note_length();
}

void SessionState::note_length() noexcept {
  const auto first = std::ranges::find_if(entries_, &Entry::has_rows);
  length_ = first != entries_.end() && first->tensor.has_value() ? first->tensor.length() : 0;
}

}  // namespace stepdown::core
