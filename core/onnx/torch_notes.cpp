#include "core/onnx/torch_notes.hpp"

#include <fmt/format.h>

#include "core/onnx/messages.hpp"
#include "core/onnx/unparsed.hpp"

namespace stepdown::core::onnx {
namespace {

// Of a value: "PARAMETER", "BUFFER" or "CONSTANT_TENSOR".
constexpr std::string_view kKindKey = "pkg.torch.export.graph_signature.InputSpec.kind";
// Of a value that the optimiser computed: "['logit_scale']".
constexpr std::string_view kFoldedFromKey = "pkg.onnxscript.optimizer.folded_from";
// Of the graph, with lines such as "p_gate: PARAMETER target='gate'".
constexpr std::string_view kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";
// Of a node: "... call_function[target=torch.ops.aten.mul.Tensor](args = (%p_gate, %linear) ...".
constexpr std::string_view kSourceKey = "pkg.torch.onnx.fx_node";

std::string_view noted(std::string_view message, std::uint32_t number, std::string_view key) {
  for (const std::string_view entry : fields_of(message, number)) {
    if (field_of(entry, MetadataField::kKey) == key) return field_of(entry, MetadataField::kValue);
  }
  return {};
}

// The names between single quotes that follow `lead`.
std::set<std::string_view> quoted_after(std::string_view text, std::string_view lead) {
  std::set<std::string_view> names;
  for (std::size_t at = text.find(lead); at != std::string_view::npos; at = text.find(lead)) {
    text.remove_prefix(at + lead.size());
    names.insert(text.substr(0, text.find('\'')));
  }
  return names;
}

// A value that was folded from one parameter alone, as the exponential of CLIP's logit_scale is,
// takes that parameter's place if nothing else is left of it.
std::map<std::string, bool, std::less<>> find_parameters(std::string_view graph) {
  std::map<std::string, bool, std::less<>> is_parameter;
  std::map<std::string_view, std::string_view> folded;
  for (const std::uint32_t number : {GraphField::kInput, GraphField::kValueInfo}) {
    for (const std::string_view value : fields_of(graph, number)) {
      const std::string_view kind = noted(value, ValueInfoField::kMetadata, kKindKey);
      const std::string_view sources = noted(value, ValueInfoField::kMetadata, kFoldedFromKey);
      if (!kind.empty()) is_parameter.emplace(value_name(value), kind == "PARAMETER");
      if (!sources.empty()) folded.emplace(value_name(value), sources);
    }
  }
  std::set<std::string> vanished;  // As lists of one name.
  const std::string_view signature = noted(graph, GraphField::kMetadata, kSignatureKey);
  for (const std::string_view name : quoted_after(signature, "PARAMETER target='")) {
    if (!is_parameter.contains(name)) vanished.insert(fmt::format("['{}']", name));
  }
  for (const auto& [name, sources] : folded)
    is_parameter.emplace(name, vanished.contains(std::string(sources)));
  return is_parameter;
}

}  // namespace

TorchNotes read_torch_notes(std::string_view graph) {
  TorchNotes notes{.is_parameter = find_parameters(graph)};
  if (notes.is_parameter.empty()) return notes;
  std::set<std::string_view> read_as_parameters;
  for (const std::string_view node : fields_of(graph, GraphField::kNode)) {
    const std::string_view source = noted(node, NodeField::kMetadata, kSourceKey);
    if (source.empty()) continue;
    const bool took_a_parameter = source.find("%p_") != std::string_view::npos;
    for (const std::string_view input : fields_of(node, NodeField::kInput)) {
      const auto known = notes.is_parameter.find(input);
      if (known == notes.is_parameter.end() || !known->second) continue;
      if (took_a_parameter) {
        read_as_parameters.insert(input);
      } else {
        notes.constant_reads.emplace(first_output(node), input);
      }
    }
  }
  // If no node takes it directly, all got it through a view or a cast that was optimised away.
  std::erase_if(notes.constant_reads,
                [&](const auto& read) { return !read_as_parameters.contains(read.second); });
  return notes;
}

Model with_torch_notes(Model model, std::string_view file) try {
  model.torch_notes = read_torch_notes(field_of(file, ModelField::kGraph));
  return model;
} catch (const protozero::exception&) {
  fail_unparsed(file, "The model", false);
}

std::string parted_name(std::string_view parameter) {
  return fmt::format("{}/constant", parameter);
}

void part_merged_constants(Model& model) {
  std::map<Slot, ConstantPtr> scalars;
  for (const auto& [slot, constant] : model.initializers) {
    if (constant->type().rank() == 0) scalars[slot] = constant;
  }
  std::map<Slot, Slot> parted;
  for (Node& node : model.nodes) {
    if (node.outputs.empty() || node.outputs[0] == kOmitted) continue;
    for (Slot& input : node.inputs) {
      if (!scalars.contains(input)) continue;
      const std::pair read{model.names[node.outputs[0]], model.names[input]};
      if (!model.torch_notes.constant_reads.contains(read)) continue;
      const auto [entry, is_new] = parted.try_emplace(input, model.names.size());
      if (is_new) {
        model.names.push_back(parted_name(read.second));
        model.initializers.push_back({entry->second, scalars.at(input)});
      }
      input = entry->second;
    }
  }
}

}  // namespace stepdown::core::onnx
