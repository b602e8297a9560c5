#include "tools/stepdown/formats/npy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "core/base/text.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::tools {
namespace {

[[noreturn]] void fail_header(std::string_view header) {
  fail_file("Its .npy header is damaged or cut off.",
            fmt::format("'{}'", header.substr(0, std::min<std::size_t>(header.find('}'), 80))),
            "a header as numpy.save writes it");
}

// What follows a key of the header's dictionary, between `open` and `close`.
std::string field(const std::string& header, const std::string& key, char open, char close) {
  const std::size_t at = header.find("'" + key + "':" + open);
  const std::size_t start = at + key.size() + 4;
  const std::size_t end = at == std::string::npos ? at : header.find(close, start);
  if (end == std::string::npos) fail_header(header);
  return header.substr(start, end - start);
}

std::string type_code(const TypeInfo& info) { return fmt::format("{}{}", info.kind, info.bytes); }

Type parse_type(const std::string& description) {
  for (const TypeInfo& info : kTypes) {
    if (info.type != STEPDOWN_BFLOAT16 && description.size() > 1 &&
        description.substr(1) == type_code(info)) {
      return info.type;
    }
  }
  fail_file("Its elements are of a type that Stepdown doesn't have.", "'" + description + "'",
            "bools, integers or floats");
}

Tensor to_row_major(const Tensor& by_columns) {
  const core::TensorType& type = by_columns.type();
  const Tensor stored({type.type, {type.shape.rbegin(), type.shape.rend()}}, by_columns.data());
  Shape axes;
  for (std::int64_t axis = std::ssize(type.shape); axis-- > 0;) axes.push_back(axis);
  Tensor by_rows(type);
  core::reference::evaluate(STEPDOWN_OP_TRANSPOSE, {{STEPDOWN_ATTR_AXES, axes}}, {&stored, 1}, type,
                            by_rows.data());
  return by_rows;
}

}  // namespace

Tensor parse_npy(std::string_view contents) {
  const std::size_t prefix = contents.size() > 6 && contents[6] == 1 ? 10 : 12;
  if (contents.size() < prefix) fail_header("");
  std::size_t length = 0;
  for (std::size_t i = prefix; i-- > 8;)
    length = length * 256 + static_cast<std::uint8_t>(contents[i]);
  std::string header(contents.substr(prefix, length));
  if (header.size() != length) fail_header(header);
  std::erase(header, ' ');
  std::replace(header.begin(), header.end(), '"', '\'');

  const bool has_fields = header.find("'descr':[") != std::string::npos;
  const std::string description = has_fields ? "a record" : field(header, "descr", '\'', '\'');
  core::TensorType type{parse_type(description)};
  for (const std::string& size : core::split(field(header, "shape", '(', ')'), ',')) {
    const auto parsed =
        std::from_chars(size.data(), size.data() + size.size(), type.shape.emplace_back());
    if (parsed.ec != std::errc() || type.shape.back() < 0) fail_header(header);
  }
  core::check_size(type.shape);

  const auto data = std::as_bytes(std::span(contents.substr(prefix + length)));
  if (data.size() != type.bytes()) {
    fail_file(data.size() < type.bytes() ? "It is cut off." : "It holds more than one array.",
              fmt::format("{} bytes of data", data.size()),
              fmt::format("{} bytes for {}", type.bytes(), type.text()));
  }
  const Tensor array(type, data.data());
  const auto width = static_cast<std::ptrdiff_t>(type_info(type.type).bytes);
  for (std::byte* at = array.data(); description[0] == '>' && at != array.data() + data.size();
       at += width) {
    std::reverse(at, at + width);
  }
  return header.find("'fortran_order':True") != std::string::npos ? to_row_major(array) : array;
}

void write_npy(const std::filesystem::path& path, const TensorView& tensor) {
  if (tensor.type == STEPDOWN_BFLOAT16) {
    const Tensor wider = Tensor::of({STEPDOWN_FLOAT32, tensor.shape}, copy_of(tensor).reals());
    return write_npy(path, view_of("", wider));
  }
  const TypeInfo info = type_info(tensor.type);
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", info.bytes == 1 ? '|' : '<',
      type_code(info), fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  header.append(63 - (10 + header.size()) % 64, ' ');
  header += '\n';

  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  write_file(path, {"\x93NUMPY",
                    version_and_length,
                    header,
                    {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()}});
}

}  // namespace stepdown::tools
