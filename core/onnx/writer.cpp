#include "core/onnx/writer.hpp"

#include <protozero/pbf_writer.hpp>

#include <functional>
#include <optional>
#include <set>

#include "core/onnx/wire.hpp"

// The field numbers are those of onnx.proto.

namespace stepdown::core::onnx {
namespace {

// What to put in place of a field that holds bytes; nothing drops it.
using Edit =
    std::function<std::optional<std::string>(std::uint32_t number, std::string_view contents)>;

std::string edited(std::string_view message, const Edit& edit) {
  std::string result;
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next();
       start = message.data() + message.size() - reader.length()) {
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
      reader.skip();
      result.append(start, message.data() + message.size() - reader.length());
      continue;
    }
    const std::uint32_t number = reader.tag();
    const Bytes contents = reader.get_view();
    if (const auto kept = edit(number, {contents.data(), contents.size()}))
      protozero::pbf_writer(result).add_bytes(number, *kept);
  }
  return result;
}

// The first of its kind.
std::string field(std::string_view message, std::uint32_t number) {
  protozero::pbf_reader reader(message.data(), message.size());
  return reader.next(number, protozero::pbf_wire_type::length_delimited) ? reader.get_bytes() : "";
}

std::string for_inference(std::string_view node) {
  const std::string op = field(node, 4);
  int inputs = 0;
  int outputs = 0;
  return edited(
      node, [&](std::uint32_t number, std::string_view contents) -> std::optional<std::string> {
        if (op == "Dropout" && number == 1 && ++inputs > 2) return std::nullopt;
        if (op == "BatchNormalization" && ((number == 2 && ++outputs > 1) ||
                                           (number == 5 && field(contents, 1) == "training_mode")))
          return std::nullopt;
        return std::string(contents);
      });
}

std::string edited_graph(std::string_view graph, const std::map<std::string, Tensor>& weights) {
  std::set<std::string> written;
  std::string result = edited(
      graph, [&](std::uint32_t number, std::string_view contents) -> std::optional<std::string> {
        if (number == 1)
          return weights.contains(field(contents, 2)) ? std::nullopt
                                                      : std::optional(for_inference(contents));
        const auto weight = number == 5 ? weights.find(field(contents, 8)) : weights.end();
        if (weight == weights.end()) return std::string(contents);
        written.insert(weight->first);
        return write_tensor(weight->first, weight->second);
      });
  for (const auto& [name, tensor] : weights) {
    if (!written.contains(name))
      protozero::pbf_writer(result).add_bytes(5, write_tensor(name, tensor));
  }
  return result;
}

}  // namespace

std::string write_tensor(const std::string& name, const Tensor& tensor) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const std::int64_t size : tensor.type().shape) writer.add_int64(1, size);
  writer.add_int32(2, tensor.type().type);
  writer.add_string(8, name);
  writer.add_bytes(9, reinterpret_cast<const char*>(tensor.data()), tensor.type().bytes());
  return bytes;
}

std::string with_weights(std::string_view model, const std::map<std::string, Tensor>& weights) {
  return edited(model, [&](std::uint32_t number, std::string_view contents) {
    return number == 7 ? edited_graph(contents, weights) : std::string(contents);
  });
}

}  // namespace stepdown::core::onnx
