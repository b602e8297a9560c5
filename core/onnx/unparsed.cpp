#include "core/onnx/unparsed.hpp"

#include <fmt/format.h>

#include <utility>

#include "core/base/errors.hpp"
#include "core/onnx/wire.hpp"

namespace stepdown::core::onnx {

std::optional<std::uint64_t> length_promised(std::string_view bytes) {
  const char* at = bytes.data();
  const char* end = at + bytes.size();
  try {
    while (at != end) {
      const std::uint64_t wire_type = protozero::decode_varint(&at, end) % 8;
      if (wire_type != 0 && wire_type != 2) return std::nullopt;
      const std::uint64_t number = protozero::decode_varint(&at, end);
      if (wire_type == 0) continue;
      if (number > INT32_MAX) return std::nullopt;
      if (std::cmp_greater(number, end - at)) return number + (at - bytes.data());
      at += number;
    }
  } catch (const protozero::end_of_buffer_exception&) {
    return bytes.size() + 1;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
  return std::nullopt;
}

void fail_unparsed(std::string_view bytes, const std::string& what, bool parsed) {
  // What people are handed in place of a model.
  constexpr std::pair<std::string_view, std::string_view> kImpostors[] = {
      {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model itself"},
      {"PK\x03\x04", "a zip archive, as PyTorch saves its checkpoints"},
      {"\x80\x02", "a Python pickle, as older PyTorch saves its checkpoints"},
      {"\x80\x04", "a Python pickle"},
      {"\x80\x05", "a Python pickle"},
      {"GGUF", "a GGUF file"},
      {"\x1f\x8b", "a gzip archive"},
      {"\x89HDF", "an HDF5 file, as Keras saves its models"},
      {"\x93NUMPY", "a NumPy array"},
      {"\x89PNG", "a PNG picture"},
      {"<", "a web page"},
      {"{", "JSON"}};
  // Text may have a byte-order mark and blank lines in front.
  const std::string_view text =
      bytes.substr(std::min(bytes.find_first_not_of("\xef\xbb\xbf \t\r\n"), bytes.size()));
  if (bytes.size() > 10 && bytes.substr(8).starts_with("{\"") && bytes[7] == 0) {
    fail_invalid(what + " is not an ONNX model.", "a safetensors file, which holds only weights",
                 "an ONNX model");
  }
  if (bytes.size() > 8 && bytes.substr(4).starts_with("ORTM")) {
    throw Error({.code = "model.unsupported",
                 .message = what + " is in ONNX Runtime's own format.",
                 .found = "an .ort file",
                 .required = "an ONNX model",
                 .remedy = "Use the .onnx file that it was converted from."});
  }
  for (const auto& [start, found] : kImpostors) {
    if (!text.starts_with(start)) continue;
    fail_invalid(what + " is not an ONNX model.", std::string(found), "an ONNX model");
  }
  if (bytes.empty()) fail_invalid(what + " is empty.", "0 bytes", "an ONNX model");
  const std::string size = fmt::format("{} bytes", bytes.size());
  // Writers put ir_version first.
  if (const auto promised = length_promised(bytes); promised && bytes.front() == '\x08') {
    fail_invalid(what + " is cut off.", size, fmt::format("at least {} bytes", *promised));
  }
  if (parsed) fail_invalid(what + " is cut off, or is not an ONNX model.", size, "a graph");
  fail_invalid(what + " is damaged, or is not an ONNX model.", size + " that don't parse",
               "an ONNX model");
}

}  // namespace stepdown::core::onnx
