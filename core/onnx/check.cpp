#include "core/onnx/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <queue>

#include "core/graph/errors.hpp"
#include "core/graph/limits.hpp"
#include "core/graph/text.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

constexpr std::size_t kNobody = SIZE_MAX;
constexpr std::size_t kGiven = SIZE_MAX - 1;

void name_nodes(Model& model) {
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    Node& node = model.nodes[i];
    if (node.name.empty()) node.name = fmt::format("{}#{}", node.op_type, i);
    while (!node.inputs.empty() && node.inputs.back() == kOmitted) node.inputs.pop_back();
  }
}

// For each tensor, the node that writes it, kGiven or kNobody. Drops weights from the inputs.
std::vector<std::size_t> find_writers(Model& model) {
  std::vector<std::size_t> writers(model.names.size(), kNobody);
  const auto claim = [&](Slot slot, std::size_t writer) {
    if (std::exchange(writers[slot], writer) == kNobody) return;
    fail_invalid(fmt::format("Tensor '{}' is defined twice.", model.names[slot]));
  };
  for (const Initializer& weight : model.initializers) claim(weight.slot, kGiven);
  std::erase_if(model.inputs, [&](const Port& input) { return writers[input.slot] == kGiven; });
  for (const Port& input : model.inputs) claim(input.slot, kGiven);
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    for (const Slot output : model.nodes[i].outputs) {
      if (output != kOmitted) claim(output, i);
    }
  }
  for (const auto& [slot, kind] : model.unreadable) {
    if (writers[slot] == kNobody) writers[slot] = kGiven;
  }
  return writers;
}

struct Needed {
  std::vector<bool> tensors;
  std::vector<bool> nodes;
};

Needed find_needed(const Model& model, const std::vector<std::size_t>& writers) {
  Needed needed{std::vector(model.names.size(), false), std::vector(model.nodes.size(), false)};
  std::vector<std::size_t> pending;
  const auto need = [&](Slot slot, const Node* reader) {
    if (writers[slot] == kNobody) {
      fail_invalid(fmt::format("{} needs tensor '{}', which nothing defines.",
                               reader != nullptr ? reader->label() : "An output",
                               model.names[slot]));
    }
    needed.tensors[slot] = true;
    if (writers[slot] == kGiven || needed.nodes[writers[slot]]) return;
    needed.nodes[writers[slot]] = true;
    pending.push_back(writers[slot]);
  };
  for (const Port& input : model.inputs) need(input.slot, nullptr);
  for (const Port& output : model.outputs) need(output.slot, nullptr);
  while (!pending.empty()) {
    const Node& node = model.nodes[pending.back()];
    pending.pop_back();
    for (const Slot input : node.inputs) {
      if (input != kOmitted) need(input, &node);
    }
  }
  return needed;
}

// ONNX wants nodes sorted, but edited models often aren't. Sorted ones keep their order.
void sort_nodes(Model& model, const std::vector<std::size_t>& writers, std::vector<bool> needed) {
  std::vector<std::size_t> waiting(model.nodes.size(), 0);
  std::vector<std::vector<std::size_t>> readers(model.nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    if (!needed[i]) continue;
    for (const Slot input : model.nodes[i].inputs) {
      if (input == kOmitted || writers[input] == kGiven) continue;
      readers[writers[input]].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    needed[next] = false;
    sorted.push_back(std::move(model.nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) fail_invalid(model.nodes[i].label() + " is in or behind a cycle.");
  }
  model.nodes = std::move(sorted);
}

void find_translators(Model& model) {
  std::map<std::string, std::vector<std::string>> missing;
  for (Node& node : model.nodes) {
    if (node.domain.empty()) node.translator = find_operator(node.op_type);
    if (node.translator != nullptr) continue;
    missing[node.domain.empty() ? node.op_type : node.domain + "." + node.op_type].push_back(
        node.name);
  }
  if (missing.empty()) return;
  std::vector<std::string> names;
  std::vector<std::string> places;
  for (const auto& [op, nodes] : missing) {
    names.push_back(op);
    const std::string more = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    places.push_back(fmt::format("{} at node '{}'{}", op, nodes[0], more));
  }
  fail_unsupported(fmt::format("The model uses {} that Stepdown doesn't have: {}.",
                               names.size() == 1 ? "an op" : "ops", join(names)),
                   join(places, "; "), "the ONNX ops listed in docs/operators.md");
}

void check_signature(const Node& node) {
  const Operator& known = *node.translator;
  // An attribute that we ignored could change the answer.
  const std::vector<std::string> allowed = split(known.attributes, ' ');
  for (const Attribute& attribute : node.attributes) {
    if (std::find(allowed.begin(), allowed.end(), attribute.name) == allowed.end()) {
      fail_unsupported(node.label() + " has an attribute that Stepdown doesn't know.",
                       fmt::format("'{}'", attribute.name), "only " + quoted(allowed));
    }
    if (std::holds_alternative<std::monostate>(attribute.value)) {
      fail_unsupported(fmt::format("{} has a '{}' of a type that Stepdown doesn't have.",
                                   node.label(), attribute.name));
    }
  }
  const std::size_t count = node.inputs.size();
  const auto required = static_cast<std::ptrdiff_t>(
      std::min(count, known.most_inputs == kMany ? count : known.least_inputs));
  if (count < known.least_inputs || count > known.most_inputs ||
      std::count(node.inputs.begin(), node.inputs.begin() + required, kOmitted) > 0) {
    const auto given = std::ssize(node.inputs) - std::ranges::count(node.inputs, kOmitted);
    std::string wanted = std::to_string(known.least_inputs);
    if (known.most_inputs == kMany) {
      wanted += " or more";
    } else if (known.most_inputs != known.least_inputs) {
      wanted += fmt::format(" to {}", known.most_inputs);
    }
    fail_invalid(node.label() + " has the wrong number of inputs.", std::to_string(given), wanted);
  }
}

}  // namespace

Model check(Model model) {
  if (model.opset > kNewestOpset) {
    throw Error({.code = "model.unsupported",
                 .message = "The model's opset is newer than this Stepdown.",
                 .found = fmt::format("opset {}", model.opset.value_or(0)),
                 .required = fmt::format("opset {} or older", kNewestOpset),
                 .remedy = "Upgrade Stepdown, or export the model with an older opset."});
  }
  if (model.outputs.empty()) fail_invalid("The model has no outputs.");
  name_nodes(model);
  const std::vector<std::size_t> writers = find_writers(model);
  check_count(model.inputs.size(), kMostPorts, "inputs");
  const Needed needed = find_needed(model, writers);
  sort_nodes(model, writers, needed.nodes);
  find_translators(model);
  for (const auto& [slot, kind] : model.unreadable) {
    if (!needed.tensors[slot]) continue;
    fail_unsupported(fmt::format("'{}' has a type that Stepdown doesn't have.", model.names[slot]),
                     kind, "a tensor of bools, integers of 8 to 64 bits, or floats of 16 to 64");
  }
  for (const Node& node : model.nodes) check_signature(node);
  for (const Port& input : model.inputs) {
    if (input.type == 0) fail_invalid(fmt::format("Input '{}' has no type.", input.name));
  }
  std::erase_if(model.initializers,
                [&](const Initializer& weight) { return !needed.tensors[weight.slot]; });
  return model;
}

}  // namespace stepdown::core::onnx
