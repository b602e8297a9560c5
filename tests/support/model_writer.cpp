#include "tests/support/model_writer.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <random>

#include "core/base/text.hpp"

namespace stepdown::test {
namespace {

using protozero::pbf_writer;

std::string tensor_header(const core::TensorType& type, const std::string& name) {
  std::string bytes;
  pbf_writer proto(bytes);
  for (const std::int64_t size : type.shape) proto.add_int64(1, size);
  proto.add_int32(2, type.type);
  proto.add_string(8, name);
  return bytes;
}

std::string attribute_proto(const NodeAttribute& attribute) {
  std::string bytes;
  pbf_writer proto(bytes);
  proto.add_string(1, attribute.name);
  const auto& value = attribute.value;
  if (const auto* one = std::get_if<int>(&value)) proto.add_int64(3, *one);
  if (const auto* real = std::get_if<double>(&value)) proto.add_float(2, static_cast<float>(*real));
  if (const auto* text = std::get_if<std::string>(&value)) proto.add_string(4, *text);
  if (const auto* many = std::get_if<Shape>(&value))
    proto.add_packed_int64(8, many->begin(), many->end());
  if (const auto* tensor = std::get_if<Tensor>(&value)) proto.add_message(5, tensor_proto(*tensor));
  if (const auto* graph = std::get_if<NodeAttribute::Graph>(&value))
    proto.add_message(6, graph->bytes);
  if (const auto* outer = std::get_if<NodeAttribute::Reference>(&value))
    proto.add_string(21, outer->name);
  constexpr std::array kKinds{2, 1, 3, 7, 4, 5, 1};
  proto.add_int32(20, kKinds[value.index()]);
  return bytes;
}

std::string message(std::uint32_t number, const std::string& contents) {
  std::string bytes;
  pbf_writer(bytes).add_bytes(number, contents);
  return bytes;
}

std::string integer(std::uint32_t number, std::int64_t value) {
  std::string bytes;
  pbf_writer(bytes).add_int64(number, value);
  return bytes;
}

}  // namespace

Tensor floats(Shape shape, const std::vector<double>& values, Type type) {
  return Tensor::of({type, std::move(shape)}, values);
}

Tensor integers(Shape shape, const std::vector<std::int64_t>& values, Type type) {
  return Tensor::of({type, std::move(shape)}, values);
}

Tensor list(const std::vector<std::int64_t>& values) {
  return integers({std::ssize(values)}, values);
}

Tensor noise(Shape shape, unsigned seed, Type type) {
  std::mt19937 random(seed);
  std::vector<double> values(static_cast<std::size_t>(element_count(shape)));
  for (double& value : values) {
    value = (static_cast<double>(random() % 20001) / 10000 - 1) * (is_float(type) ? 1 : 9);
    if (type == STEPDOWN_BOOL) value = value > 0 ? 1 : 0;
  }
  return floats(std::move(shape), values, type);
}

std::string tensor_proto(const Tensor& tensor, const std::string& name) {
  return tensor_header(tensor.type(), name) +
         message(9, {reinterpret_cast<const char*>(tensor.data()), tensor.type().bytes()});
}

std::string ModelWriter::input(const std::string& name, const Shape& shape, Type type) {
  std::string sizes;
  for (const std::int64_t size : shape)
    sizes += message(1, size < 0 ? message(2, "n") : integer(1, size));
  graph_ +=
      message(11, message(1, name) + message(2, message(1, integer(1, type) + message(2, sizes))));
  return name;
}

std::string ModelWriter::weight(const Tensor& tensor) {
  std::string name = prefix_ + "weight" + std::to_string(weights_++);
  raw_weight(tensor_proto(tensor, name));
  return name;
}

std::string ModelWriter::external(const std::string& name, const core::TensorType& type,
                                  const std::string& location, std::size_t offset) {
  raw_weight(
      tensor_header(type, name) + message(13, message(1, "location") + message(2, location)) +
      message(13, message(1, "offset") + message(2, std::to_string(offset))) + integer(14, 1));
  return name;
}

void ModelWriter::raw_weight(const std::string& proto) { graph_ += message(5, proto); }

std::string ModelWriter::node(const std::string& op, const std::vector<std::string>& inputs,
                              const std::vector<NodeAttribute>& attributes) {
  std::string name = prefix_ + core::normalised(op) + std::to_string(nodes_);
  const std::size_t dot = op.rfind('.');
  node(name, op.substr(dot + 1), inputs, {name}, attributes,
       op.substr(0, dot != std::string::npos ? dot : 0));
  return name;
}

void ModelWriter::node(const std::string& name, const std::string& op,
                       const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs,
                       const std::vector<NodeAttribute>& attributes, const std::string& domain) {
  std::string proto;
  for (const std::string& each : inputs) proto += message(1, each);
  for (const std::string& each : outputs) proto += message(2, each);
  proto += message(3, name) + message(4, op) + message(7, domain);
  for (const NodeAttribute& each : attributes) proto += message(5, attribute_proto(each));
  graph_ += message(1, proto);
  ++nodes_;
}

ModelWriter& ModelWriter::output(const std::string& name) {
  graph_ += message(12, message(1, name));
  return *this;
}

void ModelWriter::property(const std::string& key, const std::string& value) {
  functions_and_properties_ += message(14, message(1, key) + message(2, value));
}

void ModelWriter::function(const std::string& name, const std::vector<std::string>& inputs,
                           const ModelWriter& body, const std::string& output) {
  std::string proto = message(1, name) + message(5, output) + message(10, "local");
  for (const std::string& each : inputs) proto += message(4, each);
  for (protozero::pbf_reader nodes(body.graph_); nodes.next(1);)
    proto += message(7, nodes.get_bytes());
  functions_and_properties_ += message(25, proto);
}

std::string ModelWriter::bytes() const {
  return integer(1, 8) + message(7, graph_) + message(8, message(1, "") + integer(2, opset_)) +
         functions_and_properties_;
}

}  // namespace stepdown::test
