#include "core/onnx/selection.hpp"

#include <algorithm>

namespace stepdown::core::onnx {

// The nodes are sorted, so one pass from the last to the first meets each after all its readers.
Selection select_outputs(const Model& model, std::vector<bool> outputs) {
  Selection selection{
      .outputs = std::move(outputs), .nodes = std::vector(model.nodes.size(), false), .inputs = {}};
  std::vector<bool> is_read(model.names.size(), false);
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    if (selection.outputs[i]) is_read[model.outputs[i].slot] = true;
  }

  std::vector<std::size_t> unit_starts;
  for (std::size_t i = 0; i < model.nodes.size(); i += model.nodes[i].nested + 1)
    unit_starts.push_back(i);
  const auto is_wanted = [&](Slot slot) { return slot != kOmitted && is_read[slot]; };
  for (auto first = unit_starts.rbegin(); first != unit_starts.rend(); ++first) {
    const std::size_t last = *first + model.nodes[*first].nested;
    if (std::ranges::none_of(model.nodes[last].outputs, is_wanted)) continue;
    for (std::size_t i = *first; i <= last; ++i) {
      selection.nodes[i] = true;
      for (const Slot slot : model.nodes[i].inputs) {
        if (slot != kOmitted) is_read[slot] = true;
      }
    }
  }

  for (const Port& input : model.inputs) selection.inputs.push_back(is_read[input.slot]);
  return selection;
}

}  // namespace stepdown::core::onnx
