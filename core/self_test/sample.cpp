#include "core/self_test/sample.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/reference/reference.hpp"

namespace stepdown::core {

std::vector<Tensor> Sample::all_values() const {
  std::vector<Tensor> values;
  auto input = inputs.begin();
  for (const Node& node : graph.nodes) {
    if (node.op == kLeaf) {
      values.push_back(node.constant ? node.constant->load() : *input++);
      continue;
    }
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId id : node.inputs) operands.push_back(values[id]);
    const Tensor& result = values.emplace_back(node.type);
    reference::evaluate(node.op, node.attributes, operands, node.type, result.data());
  }
  return values;
}

void Sample::compute_expected() {
  const std::vector<Tensor> values = all_values();
  expected.clear();
  for (const NodeId id : graph.outputs) expected.push_back(values[id]);
}

std::string Sample::text() const {
  std::vector<std::string> lines;
  auto input = inputs.begin();
  for (const Node& node : graph.nodes) {
    std::string line = fmt::format("v{}: {} = ", lines.size(), node.type.text());
    if (node.op == kLeaf) {
      const Tensor* given = node.constant ? nullptr : &*input++;
      line += node.constant ? "constant" : "input";
      if (node.type.count() <= 12) {
        const Tensor values = given != nullptr ? *given : node.constant->load();
        line += fmt::format(" [{:.6g}]", fmt::join(values.reals(), ", "));
      }
    } else {
      line += fmt::format("{}(v{})", op_info(node.op).name, fmt::join(node.inputs, ", v"));
    }
    for (const Attribute& each : node.attributes.all()) {
      line += each.id >= STEPDOWN_ATTR_ALPHA
                  ? fmt::format(" {}={}", attribute_name(each.id), each.real)
                  : fmt::format(" {}={}", attribute_name(each.id), fmt::join(each.integers, ","));
    }
    const bool is_output = std::count(graph.outputs.begin(), graph.outputs.end(), lines.size()) > 0;
    lines.push_back(is_output ? line + ", an output" : line);
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

Sample without_unread_inputs(Sample sample) {
  const std::vector<std::size_t> uses = use_counts(sample.graph);
  for (std::ptrdiff_t i = std::ssize(sample.inputs); i-- > 0;) {
    if (uses[sample.graph.inputs[i]] > 0) continue;
    sample.graph.inputs.erase(sample.graph.inputs.begin() + i);
    sample.inputs.erase(sample.inputs.begin() + i);
  }
  sample.graph = prune(std::move(sample.graph));
  return sample;
}

Tensor random_tensor(TensorType type, double least, double most, std::minstd_rand& random) {
  std::vector<double> all(static_cast<std::size_t>(type.count()));
  for (double& number : all) {
    number = least + (most - least) * static_cast<double>(random() - 1) / std::minstd_rand::max();
    if (!is_float(type.type)) number = std::floor(number);
  }
  return Tensor::of(std::move(type), all);
}

}  // namespace stepdown::core
