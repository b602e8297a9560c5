#include "tools/stepdown/formats/array.hpp"

#include <fmt/format.h>

#include <cmath>
#include <fstream>

#include "core/base/text.hpp"
#include "core/onnx/reader.hpp"
#include "tools/common/command.hpp"
#include "tools/stepdown/formats/idx.hpp"
#include "tools/stepdown/formats/npy.hpp"
#include "tools/stepdown/formats/npz.hpp"
#include "tools/stepdown/formats/picture.hpp"

namespace stepdown::tools {
namespace {

// A file, and perhaps one of the arrays in it.
struct Source {
  explicit Source(const std::string& given) : path(given) {
    const auto is_file = [](const std::string& name) {
      std::error_code ignored;
      return std::filesystem::is_regular_file(path_from_utf8(name), ignored);
    };
    if (is_file(given)) return;
    // An array's name may have a colon too, as in "input:0".
    for (std::size_t at = given.find(':'); at != std::string::npos; at = given.find(':', at + 1)) {
      if (!is_file(given.substr(0, at))) continue;
      path = given.substr(0, at);
      array = given.substr(at + 1);
      return;
    }
  }

  std::string path;
  std::optional<std::string> array;
};

Tensor parse_npz(std::string_view contents, const Source& source, const Port& port) {
  NpzArchive archive(contents);
  const std::vector<std::string>& names = archive.names();
  const std::string name = source.array.value_or(names.size() == 1 ? names[0] : port.name);
  if (std::ranges::count(names, name) == 0) {
    throw Error({.code = "file.invalid",
                 .message = fmt::format("It has no array called '{}'.", name),
                 .found = core::quoted(names),
                 .remedy = fmt::format("Choose one, as in {}:{}.", source.path, names[0])});
  }
  const std::string file = archive.read(name);
  if (!is_npy(file)) fail_file(fmt::format("Its array '{}' is damaged.", name), "", "an .npy file");
  return parse_npy(file);
}

Array parse(const Source& source, std::string_view contents, const Port& port,
            const Normalisation& normalisation, PictureSize size) {
  if (is_zip(contents)) return {parse_npz(contents, source, port)};
  if (source.array)
    fail_file("It has no arrays to choose from.", "another kind of file", "an .npz file");
  if (is_idx(contents)) return {parse_idx(contents)};
  if (is_npy(contents)) return {parse_npy(contents)};
  if (is_picture(contents)) {
    const Tensor pixels = parse_picture(contents, port, normalisation, size);
    return {.values = pixels, .is_normalised = is_float(pixels.type().type), .is_picture = true};
  }
  // A TensorProto has no signature, but starts with its shape or its type.
  if (source.path.ends_with(".pb") || contents.starts_with("\x08") || contents.starts_with("\x10"))
    return {core::onnx::read_tensor(std::as_bytes(std::span(contents)))};
  fail_file("It is not in a format that Stepdown reads.",
            contents.empty() ? "an empty file" : "another kind of file",
            ".npy, .npz, IDX, ONNX .pb, PNG or JPEG");
}

// NumPy makes float64 and, on Windows, int32 unless told otherwise. Between floats and integers
// nothing is converted: pixels that weren't scaled, say, would give a wrong answer in silence.
Tensor as_meant(const Tensor& given, const Port& port) {
  const Type from = given.type().type;
  if (port.type == 0 || from == port.type || is_float(from) != is_float(port.type)) return given;
  const core::TensorType wanted{port.type, given.type().shape};
  Tensor converted =
      is_float(from) ? Tensor::of(wanted, given.reals()) : Tensor::of(wanted, given.integers());
  const std::vector<double> before = given.reals();
  const std::vector<double> after = converted.reals();
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (is_float(from) ? std::isinf(after[i]) == std::isinf(before[i]) : after[i] == before[i])
      continue;
    throw Error({.code = "input.type",
                 .message = fmt::format("It has a value that doesn't fit input '{}'.", port.name),
                 .found = fmt::format("{} at element {}", before[i], i),
                 .required = fmt::format("values that {} can hold", type_info(port.type).name),
                 .remedy = "Check the data, or scale it."});
  }
  note(fmt::format("converting '{}' from {} to {}.", port.name, type_info(from).name,
                   type_info(port.type).name));
  return converted;
}

}  // namespace

Tensor joined_rows(const std::vector<Tensor>& parts) {
  core::TensorType type = parts.at(0).type();
  type.shape[0] = 0;
  for (const Tensor& part : parts) type.shape[0] += part.type().shape[0];
  Tensor whole(type);
  std::byte* next = whole.data();
  for (const Tensor& part : parts) next = std::copy_n(part.data(), part.type().bytes(), next);
  return whole;
}

Array read_array(const std::string& source, const Port& port, const Normalisation& normalisation,
                 PictureSize size) {
  const Source parts(source);
  std::string contents = read_file(parts.path);
  try {
    if (is_gzipped(contents)) contents = gunzip(contents);
    Array array = parse(parts, contents, port, normalisation, size);
    array.values = as_meant(array.values, port);
    return array;
  } catch (const Error& error) {
    Reason reason = error.reason();
    if (reason.code.starts_with("model.") || reason.code == "limit.exceeded") {
      reason.code = "file.invalid";
      reason.remedy = "Save the file again.";
    }
    reason.message = fmt::format("File '{}': {}", parts.path, reason.message);
    throw Error(std::move(reason));
  }
}

std::vector<std::string> arrays_in(const std::string& path) {
  // A pipe can be read only once.
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path_from_utf8(path), ignored)) return {};
  std::string signature(4, '\0');
  std::ifstream(path_from_utf8(path), std::ios::binary)
      .read(signature.data(), std::ssize(signature));
  const bool is_gzipped_npz = is_gzipped(signature) && path.ends_with(".npz.gz");
  if (!is_zip(signature) && !is_gzipped_npz) return {};
  try {
    const std::string contents = is_gzipped_npz ? gunzip(read_file(path)) : read_file(path);
    return NpzArchive(contents).names();
  } catch (const Error&) {
    return {};  // Reading it as an input tells what is wrong.
  }
}

}  // namespace stepdown::tools
