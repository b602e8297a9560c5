#include "core/onnx/reader.hpp"

#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include <stepdown/ops.h>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/onnx/tensor_reader.hpp"
#include "core/onnx/unparsed.hpp"

// The field numbers are those of onnx.proto.

namespace stepdown::core::onnx {
namespace {

// Calls `visitor` with each occurrence of one message field.
template <class Visitor>
void for_each_field(Bytes message, std::uint32_t number, Visitor&& visitor) {
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) {
      visitor(fields.bytes());
    } else {
      fields.skip();
    }
  }
}

void read_dimension(Bytes message, Port& port, Shape& shape) {
  check_count(shape.size() + 1, STEPDOWN_MAX_RANK, "axes in one tensor");
  shape.push_back(-1);
  port.axis_names.emplace_back();
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: shape.back() = std::max<std::int64_t>(fields.integer(), -1); break;
      case 2: port.axis_names.back() = fields.text(); break;
      default: fields.skip();
    }
  }
}

// Of several items with one key, keeps the last.
template <class Item, class Key>
void drop_replaced(std::vector<Item>& items, Key Item::*key) {
  std::unordered_set<Key> seen;
  std::vector<Item> kept;
  for (auto each = items.rbegin(); each != items.rend(); ++each) {
    if (seen.insert((*each).*key).second) kept.push_back(std::move(*each));
  }
  std::ranges::reverse(kept);
  items = std::move(kept);
}

void read_property(Bytes message, Metadata& metadata) {
  std::string key;
  std::string value;
  for_each_field(message, 1, [&](Bytes text) { key = text.to_string(); });
  for_each_field(message, 2, [&](Bytes text) { value = text.to_string(); });
  metadata.properties.emplace_back(std::move(key), std::move(value));
  check_count(metadata.properties.size(), kMaxProperties, "keys of metadata");
}

void read_header(Bytes message, Model& model) {
  Metadata& metadata = model.metadata;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: model.ir_version = fields.integer(); break;
      case 2: metadata.producer = fields.text(); break;
      case 3: metadata.producer_version = fields.text(); break;
      case 4: metadata.domain = fields.text(); break;
      case 5: metadata.version = fields.integer(); break;
      case 6: metadata.description = fields.text(); break;
      case 14: read_property(fields.bytes(), metadata); break;
      default: fields.skip();
    }
  }
  drop_replaced(metadata.properties, &std::pair<std::string, std::string>::first);
  for_each_field(message, 7, [&](Bytes graph) {
    for_each_field(graph, 2, [&](Bytes text) { metadata.graph_name = text.to_string(); });
    for_each_field(graph, 10, [&](Bytes text) { metadata.graph_description = text.to_string(); });
  });
}

// Before IR version 4, a body listed its initializers among its inputs. No node gives those.
void drop_initializers_from_inputs(Body& body) {
  std::unordered_set<Slot> initialized;
  for (const Initializer& each : body.initializers) initialized.insert(each.slot);
  std::erase_if(body.inputs, [&](const Port& input) { return initialized.contains(input.slot); });
}

class ModelReader {
 public:
  explicit ModelReader(TensorReader& tensors) : tensors_(tensors) {}

  // Nothing if the message has no graph.
  std::optional<Model> read(Bytes message) {
    bool has_graph = false;
    for_each_field(message, 7, [&](Bytes graph) {
      has_graph = true;
      read_graph(graph, model_);
    });
    for_each_field(message, 8, [&](Bytes opset) {
      auto [domain, version] = read_opset(opset);
      if (domain.empty()) {
        model_.opset = version;
      } else {
        model_.other_opsets[std::move(domain)] = version;
      }
    });
    for_each_field(message, 25, [&](Bytes function) { read_function(function); });
    if (!has_graph) return std::nullopt;
    read_header(message, model_);
    return std::move(model_);
  }

 private:
  Slot slot(std::string name) {
    if (name.empty()) return kOmitted;
    const auto [entry, is_new] = slots_.try_emplace(name, model_.names.size());
    if (is_new) model_.names.push_back(std::move(name));
    return entry->second;
  }

  Slot named_slot(const std::string& name) {
    if (name.empty()) fail_invalid("An input, output or weight of the graph has no name.");
    return slot(name);
  }

  // The default domain is "".
  static std::pair<std::string, std::int64_t> read_opset(Bytes message) {
    std::string domain;
    std::int64_t version = 0;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: domain = fields.text(); break;
        case 2: version = fields.integer(); break;
        default: fields.skip();
      }
    }
    return {domain == "ai.onnx" ? "" : domain, version};
  }

  void read_graph(Bytes message, Body& body) {
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: body.nodes.push_back(read_node(fields.bytes())); break;
        case 5: read_initializer(fields.bytes(), body); break;
        case 11: body.inputs.push_back(read_port(fields.bytes(), body)); break;
        case 12: body.outputs.push_back(read_port(fields.bytes(), body)); break;
        case 15: read_sparse_initializer(fields.bytes(), body); break;
        default: fields.skip();
      }
      check_count(body.initializers.size() + body.four_bit_tensors.size() + body.unreadable.size(),
                  kMaxNodes, "weights");
      // Old files list every weight among the inputs.
      check_count(body.inputs.size(), kMaxNodes, "inputs");
      check_count(body.outputs.size(), kMaxPorts, "outputs");
    }
    // As in ONNX Runtime, the last of several with one name counts. Editing tools leave such twins.
    drop_replaced(body.initializers, &Initializer::slot);
  }

  BodyPtr read_nested(Bytes message) {
    check_count(++depth_, kMaxNesting, "levels of graphs within graphs");
    const auto body = std::make_shared<Body>();
    read_graph(message, *body);
    drop_initializers_from_inputs(*body);
    --depth_;
    return body;
  }

  void read_function(Bytes message) {
    std::array<std::string, 3> key;
    Function function;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: key[1] = fields.text(); break;
        case 4: function.body.inputs.push_back({.slot = named_slot(fields.text())}); break;
        case 5: function.body.outputs.push_back({.slot = named_slot(fields.text())}); break;
        case 7: function.body.nodes.push_back(read_node(fields.bytes())); break;
        case 9:
          if (const auto [domain, version] = read_opset(fields.bytes()); domain.empty())
            function.opset = version;
          break;
        case 10: key[0] = fields.text(); break;
        case 11: function.defaults.push_back(read_attribute(fields.bytes())); break;
        case 13: key[2] = fields.text(); break;
        default: fields.skip();
      }
      check_count(function.defaults.size(), kMaxAttributes, "attributes in one function");
      check_count(++parts_, kMaxNodeParts, "inputs, outputs and attributes of nodes");
    }
    model_.functions[key] = std::move(function);
    check_count(model_.functions.size(), kMaxNodes, "functions");
  }

  void read_initializer(Bytes message, Body& body) {
    StoredTensor tensor = tensors_.read(message);
    if (tensor.name.empty()) return;  // Nothing can read it.
    if (tensor.constant || tensors_.only_counts()) {
      body.initializers.push_back({named_slot(tensor.name), std::move(tensor.constant)});
    } else if (tensor.packed) {
      body.four_bit_tensors.push_back({named_slot(tensor.name), tensor.onnx_type == kOnnxInt4,
                                       std::move(tensor.shape), std::move(tensor.packed)});
    } else {
      body.unreadable.emplace_back(named_slot(tensor.name), type_name(tensor.onnx_type));
    }
  }

  // As a Constant, which training leaves alone: it could not be saved in its place.
  void read_sparse_initializer(Bytes message, Body& body) {
    const StoredTensor tensor = tensors_.read_sparse(message);
    const Slot output = named_slot(tensor.name);
    check_count(++nodes_, kMaxNodes, "nodes");
    if (tensors_.only_counts()) {
      body.initializers.push_back({output, nullptr});
    } else if (tensor.constant) {
      body.nodes.push_back(
          {.op_type = "Constant", .outputs = {output}, .attributes = {{"value", tensor.constant}}});
    } else {
      body.unreadable.emplace_back(output, type_name(tensor.onnx_type));
    }
  }

  Node read_node(Bytes message) {
    Node node;
    check_count(++nodes_, kMaxNodes, "nodes");
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: node.inputs.push_back(slot(fields.text())); break;
        case 2: node.outputs.push_back(slot(fields.text())); break;
        case 3: node.name = fields.text(); break;
        case 4: node.op_type = fields.text(); break;
        case 5: node.attributes.push_back(read_attribute(fields.bytes())); break;
        case 7: node.domain = fields.text(); break;
        case 8: node.overload = fields.text(); break;
        default: fields.skip();
      }
      check_count(node.attributes.size(), kMaxAttributes, "attributes in one node");
      check_count(parts_ + node.inputs.size() + node.outputs.size() + node.attributes.size(),
                  kMaxNodeParts, "inputs, outputs and attributes of nodes");
    }
    parts_ += node.inputs.size() + node.outputs.size() + node.attributes.size();
    if (node.domain == "ai.onnx") node.domain.clear();
    // ONNX leaves these names to tools, for notes of their own.
    std::erase_if(node.attributes,
                  [](const Attribute& each) { return each.name.starts_with("__"); });
    return node;
  }

  Attribute read_attribute(Bytes message) {
    enum Kind { kFloat = 1, kInteger = 2, kText = 3, kFloats = 6, kIntegers = 7, kTexts = 8 };
    Attribute attribute;
    std::int64_t kind = 0;
    std::vector<float> floats;
    std::vector<std::int64_t> integers;
    std::vector<std::string> texts;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: attribute.name = fields.text(); break;
        case 2: attribute.value = fields.real(); break;
        case 3: attribute.value = fields.integer(); break;
        case 4: attribute.value = fields.text(); break;
        case 5:
          if (ConstantPtr tensor = tensors_.read(fields.bytes()).constant) attribute.value = tensor;
          break;
        case 6: attribute.value = read_nested(fields.bytes()); break;
        case 7: fields.append_to(floats); break;
        case 8: fields.append_to(integers); break;
        case 9:
          texts.push_back(fields.text());
          check_count(++parts_, kMaxNodeParts, "inputs, outputs and attributes of nodes");
          break;
        // The type of an empty Optional, which nothing here needs.
        case 14: attribute.value = fields.text(); break;
        case 20: kind = fields.integer(); break;
        case 21: attribute.reference = fields.text(); break;
        case 22:
          if (ConstantPtr dense = tensors_.read_sparse(fields.bytes()).constant)
            attribute.value = dense;
          break;
        default: fields.skip();
      }
    }
    if (attribute.name == "sparse_value") attribute.name = "value";
    if (kind == kFloats || !floats.empty()) attribute.value = std::move(floats);
    if (kind == kIntegers || !integers.empty()) attribute.value = std::move(integers);
    if (kind == kTexts || !texts.empty()) attribute.value = std::move(texts);
    // Some writers leave out a value that is zero or empty.
    if (std::holds_alternative<UnreadValue>(attribute.value)) {
      if (kind == kFloat) attribute.value = 0.0F;
      if (kind == kInteger) attribute.value = std::int64_t{0};
      if (kind == kText) attribute.value = std::string();
    }
    return attribute;
  }

  Port read_port(Bytes message, Body& body) {
    Port port;
    for_each_field(message, 1, [&](Bytes name) { port.name = name.to_string(); });
    port.slot = named_slot(port.name);
    for_each_field(message, 2, [&](Bytes type) {
      for (Fields fields(type); fields.next();) {
        switch (fields.number()) {
          case 1: read_tensor_type(fields.bytes(), port, body); continue;
          case 4: port.kind = "sequence"; break;
          case 5: port.kind = "map"; break;
          case 8: port.kind = "sparse tensor"; break;
          case 9: port.kind = "optional"; break;
          default: break;
        }
        fields.skip();
      }
    });
    // Sequences and optionals may pass into and out of a body, but not the model.
    const bool stays_inside = depth_ > 0 && (port.kind == "sequence" || port.kind == "optional");
    if (port.kind != "tensor" && !stays_inside) {
      const char* article = port.kind == "optional" ? "an" : "a";
      body.unreadable.emplace_back(port.slot, fmt::format("{} {}", article, port.kind));
    }
    return port;
  }

  static void read_tensor_type(Bytes message, Port& port, Body& body) {
    for (Fields fields(message); fields.next();) {
      if (fields.number() == 1) {
        port.type = static_cast<Type>(fields.integer());
      } else if (fields.number() == 2) {
        Shape shape;
        port.axis_names.clear();
        for_each_field(fields.bytes(), 1, [&](Bytes size) { read_dimension(size, port, shape); });
        port.shape = std::move(shape);
      } else {
        fields.skip();
      }
    }
    if (port.type != 0 && type_info(port.type).bytes == 0) {
      body.unreadable.emplace_back(port.slot, type_name(port.type));
    }
  }

  TensorReader& tensors_;
  Model model_;
  std::size_t nodes_ = 0;
  std::size_t depth_ = 0;
  std::size_t parts_ = 0;
  std::unordered_map<std::string, Slot> slots_;
};

void check_length(std::uint64_t bytes, const std::string& what) {
  if (bytes <= INT32_MAX) return;
  fail_invalid(what + " is larger than ONNX allows.", bytes_text(bytes),
               "under 2 GiB, with larger weights as external data");
}

Model parse(std::span<const std::byte> bytes, TensorReader& tensors, const std::string& what) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (length_promised(text)) fail_unparsed(text, what, false);
  std::optional<Model> model;
  try {
    model = ModelReader(tensors).read({text.data(), text.size()});
  } catch (const protozero::exception&) {
    fail_unparsed(text, what, false);
  }
  if (!model) fail_unparsed(text, what, true);
  if (!model->opset && std::any_of(model->nodes.begin(), model->nodes.end(),
                                   [](const Node& node) { return node.domain.empty(); })) {
    fail_invalid(what + " is cut off, or names no opset.",
                 fmt::format("{} bytes, with a graph but no opset", text.size()),
                 "an opset for the default domain");
  }
  return std::move(*model);
}

// A model's file, with a copy of its contents.
struct LoadedFile {
  explicit LoadedFile(const os::Path& path)
      : what(fmt::format("The file '{}'", os::utf8(path))), file(open_file(path, "The model")) {
    check_length(file->size(), what);
    contents = Tensor({STEPDOWN_UINT8, {static_cast<std::int64_t>(file->size())}});
    if (!file->read(0, bytes())) fail_invalid(what + " was cut off while it was being read.");
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {contents.data(), contents.type().bytes()};
  }

  std::string what;
  std::shared_ptr<const os::File> file;
  Tensor contents;
};

}  // namespace

Model read_model(const os::Path& path, const Supplements& supplements) {
  const LoadedFile loaded(path);
  TensorReader tensors(supplements.external_data, loaded.file,
                       reinterpret_cast<const char*>(loaded.bytes().data()));
  Model model = parse(loaded.bytes(), tensors, loaded.what);
  model.custom_ops = supplements.custom_ops;
  return model;
}

Outline read_outline(const os::Path& path) {
  const LoadedFile loaded(path);
  Outline outline{.file_bytes = loaded.bytes().size()};
  TensorReader tensors(outline.weights);
  outline.model = parse(loaded.bytes(), tensors, loaded.what);
  return outline;
}

Model read_model(std::span<const std::byte> bytes, const Supplements& supplements) {
  check_length(bytes.size(), "The model");
  TensorReader tensors(supplements.external_data);
  Model model = parse(bytes, tensors, "The model");
  model.custom_ops = supplements.custom_ops;
  return model;
}

Tensor read_tensor(std::span<const std::byte> bytes) {
  check_length(bytes.size(), "The tensor");
  try {
    const StoredTensor tensor =
        TensorReader().read({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    if (tensor.constant) return tensor.constant->load();
    fail_unsupported("The tensor's type is not supported.", type_name(tensor.onnx_type));
  } catch (const protozero::exception&) {
    fail_invalid("It is cut off, or is not an ONNX tensor.", fmt::format("{} bytes", bytes.size()));
  }
}

}  // namespace stepdown::core::onnx
