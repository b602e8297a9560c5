// stepdown info: what is in a model's file, whether or not it can run. No backend is asked.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "core/base/text.hpp"
#include "core/onnx/check.hpp"
#include "core/onnx/operators.hpp"
#include "core/onnx/reader.hpp"
#include "tools/stepdown/commands/commands.hpp"

namespace stepdown::tools {
namespace {

// With nested graphs, and with each of the model's functions once.
class OpCounts {
 public:
  explicit OpCounts(const core::onnx::Model& model) : model_(model) {
    add(model);
    for (const auto& [key, function] : model.functions) add(function.body);
  }

  // The most common first.
  [[nodiscard]] Json json() const {
    std::vector<std::pair<std::string, std::size_t>> sorted(counts_.begin(), counts_.end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& op) { return op.second; });
    Json all = Json::array();
    for (const auto& [op, count] : sorted) {
      const bool is_supported = core::onnx::find_operator(op) != nullptr || functions_.contains(op);
      all.push_back({{"op", op}, {"count", count}, {"supported", is_supported}});
    }
    return all;
  }

 private:
  void add(const core::onnx::Body& body) {
    for (const core::onnx::Node& node : body.nodes) {
      const std::string op = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
      ++counts_[op];
      if (model_.functions.contains({node.domain, node.op_type, node.overload}))
        functions_.insert(op);
      for (const core::onnx::Attribute& attribute : node.attributes) {
        if (const auto* inner = std::get_if<core::onnx::BodyPtr>(&attribute.value)) add(**inner);
      }
    }
  }

  const core::onnx::Model& model_;
  std::map<std::string, std::size_t> counts_;
  std::set<std::string> functions_;
};

// A free size is its name, or null.
Json declared_shape(const core::onnx::Port& port) {
  if (!port.shape) return nullptr;
  Json sizes = Json::array();
  for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
    const std::int64_t size = (*port.shape)[axis];
    const std::string& name = port.axis_names[axis];
    const Json free = name.empty() ? Json() : Json(name);
    sizes.push_back(size >= 0 ? Json(size) : free);
  }
  return sizes;
}

Json ports_json(const std::vector<core::onnx::Port>& ports) {
  Json all = Json::array();
  for (const core::onnx::Port& port : ports) {
    all.push_back({{"name", port.name},
                   {"kind", port.kind},
                   {"type", port.type != 0 ? Json(core::onnx::type_name(port.type)) : Json()},
                   {"shape", declared_shape(port)}});
  }
  return all;
}

Json metadata_json(const core::onnx::Metadata& metadata) {
  Json properties = Json::object();
  for (const auto& [key, value] : metadata.properties) properties[key] = value;
  return {{"producer", metadata.producer},       {"producer_version", metadata.producer_version},
          {"description", metadata.description}, {"domain", metadata.domain},
          {"graph_name", metadata.graph_name},   {"graph_description", metadata.graph_description},
          {"version", metadata.version},         {"properties", properties}};
}

Json opsets_json(const core::onnx::Model& model) {
  Json opsets = Json::object();
  if (model.opset) opsets["ai.onnx"] = *model.opset;
  for (const auto& [domain, version] : model.other_opsets) opsets[domain] = version;
  return opsets;
}

Json size_json(const core::onnx::Outline& outline) {
  return {{"file_bytes", outline.file_bytes},
          {"weight_tensors", outline.weights.tensors},
          {"weight_elements", outline.weights.elements},
          {"weight_bytes", outline.weights.bytes},
          {"external_files", outline.weights.external_files}};
}

std::optional<Reason> why_refused(const core::os::Path& path) {
  try {
    core::onnx::check(core::onnx::read_model(path));
    return std::nullopt;
  } catch (const Error& error) {
    return error.reason();
  }
}

// A model's text may be pages long, as a vocabulary is, and may hold a terminal's escapes.
std::string one_line(const std::string& text) {
  constexpr std::size_t kLongest = 80;
  std::size_t end = std::min(text.size(), kLongest);
  // Not within a UTF-8 character.
  while (end > 0 && end < text.size() && (text[end] & 0xc0) == 0x80) --end;
  std::string line = text.substr(0, end);
  std::ranges::replace_if(
      line, [](unsigned char each) { return each < ' '; }, ' ');
  line = printable(std::move(line));
  return end < text.size() ? fmt::format("{}... ({} bytes)", line, text.size()) : line;
}

using InfoRows = std::vector<std::pair<std::string, std::string>>;

void print_section(std::string_view title, const InfoRows& rows) {
  if (rows.empty()) return;
  std::size_t width = 0;
  for (const auto& [name, value] : rows) width = std::max(width, name.size());
  std::cout << title << '\n';
  for (const auto& [name, value] : rows)
    std::cout << fmt::format("  {:{}}  {}\n", name, width, value);
}

InfoRows port_rows(const std::vector<core::onnx::Port>& ports) {
  InfoRows rows;
  for (const core::onnx::Port& port : ports) {
    const std::string type = port.type != 0 ? core::onnx::type_name(port.type) : "any type";
    const std::string tensor = fmt::format("{}, {}", type, one_line(port.shape_text()));
    rows.emplace_back(one_line(port.name), port.kind == "tensor" ? tensor : std::string(port.kind));
  }
  return rows;
}

InfoRows model_rows(const core::onnx::Outline& outline) {
  const core::onnx::Metadata& metadata = outline.model.metadata;
  const core::onnx::WeightTotals& weights = outline.weights;
  std::vector<std::string> opsets;
  const Json versions = opsets_json(outline.model);
  for (const auto& each : versions.items())
    opsets.push_back(fmt::format("{} {}", each.key(), each.value().get<std::int64_t>()));
  std::string producer = metadata.producer;
  if (!metadata.producer_version.empty()) producer += ' ' + metadata.producer_version;
  InfoRows rows{
      {"producer", one_line(producer)},
      {"description", one_line(metadata.description)},
      {"version", metadata.version != 0 ? std::to_string(metadata.version) : ""},
      {"opsets", one_line(core::join(opsets))},
      {"file", core::bytes_text(outline.file_bytes)},
      {"weights", fmt::format("{}: {} numbers in {} tensors", core::bytes_text(weights.bytes),
                              weights.elements, weights.tensors)},
      {"external data",
       one_line(core::join({weights.external_files.begin(), weights.external_files.end()}))}};
  std::erase_if(rows, [](const auto& row) { return row.second.empty(); });
  return rows;
}

void print_info(const core::onnx::Outline& outline, const Json& ops,
                const std::optional<Reason>& refusal) {
  const core::onnx::Model& model = outline.model;
  InfoRows properties;
  for (const auto& [key, value] : model.metadata.properties)
    properties.emplace_back(one_line(key), one_line(value));
  InfoRows op_rows;
  for (const Json& op : ops) {
    const char* remark = op["supported"].get<bool>() ? "" : "  not in Stepdown";
    op_rows.emplace_back(one_line(op["op"].get<std::string>()), op["count"].dump() + remark);
  }
  print_section("Model", model_rows(outline));
  print_section("Inputs", port_rows(model.inputs));
  print_section("Initializers that a run may override", port_rows(model.overridable));
  print_section("Outputs", port_rows(model.outputs));
  print_section("Metadata", properties);
  print_section("Ops", op_rows);
  if (refusal) {
    std::cout << "\nStepdown can't open this model.\n" << reason_text(*refusal, "  ");
  } else {
    std::cout << "\nStepdown can open this model.\n";
  }
}

int show_info(const std::string& file, bool as_json) {
  const core::os::Path path = core::os::path_from_utf8(file);
  core::onnx::Outline outline = core::onnx::read_outline(path);
  core::onnx::separate_initializers_from_inputs(outline.model);
  const core::onnx::Model& model = outline.model;
  const Json ops = OpCounts(model).json();
  const std::optional<Reason> refusal = why_refused(path);
  if (!as_json) {
    print_info(outline, ops, refusal);
    return 0;
  }
  print_json({{"schema", 1},
              {"inputs", ports_json(model.inputs)},
              {"overridable_initializers", ports_json(model.overridable)},
              {"outputs", ports_json(model.outputs)},
              {"metadata", metadata_json(model.metadata)},
              {"ir_version", model.ir_version},
              {"opsets", opsets_json(model)},
              {"ops", ops},
              {"size", size_json(outline)},
              {"opens", !refusal},
              {"reason", refusal ? reason_json(*refusal) : Json()}});
  return 0;
}

}  // namespace

Command add_info(CLI::App& parent) {
  const auto model = std::make_shared<std::string>();
  const auto as_json = std::make_shared<bool>(false);
  CLI::App& app = *parent.add_subcommand(
      "info", "Show a model's inputs, outputs, metadata, ops and size, and whether it opens");
  app.add_option("model", *model, "An ONNX file")->required()->type_name("FILE");
  app.add_flag("--json", *as_json, "Print one JSON document");
  return {&app, [model, as_json] { return show_info(*model, *as_json); }};
}

}  // namespace stepdown::tools
