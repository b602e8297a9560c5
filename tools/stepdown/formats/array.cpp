#include "tools/stepdown/formats/array.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/onnx/reader.hpp"
#include "tools/common/command.hpp"
#include "tools/stepdown/formats/idx.hpp"
#include "tools/stepdown/formats/npy.hpp"
#include "tools/stepdown/formats/picture.hpp"

namespace stepdown::tools {
namespace {

Tensor parse(const std::string& path, std::string_view contents, const Port& port,
             const Normalisation& normalisation) {
  if (is_idx(contents)) return parse_idx(contents);
  if (contents.starts_with("\x93NUMPY")) return parse_npy(contents);
  if (contents.starts_with("\x89PNG") || contents.starts_with("\xff\xd8\xff")) {
    return parse_picture(contents, port, normalisation);
  }
  // A TensorProto has no signature, but starts with its shape or its type.
  if (path.ends_with(".pb") || contents.starts_with("\x08") || contents.starts_with("\x10")) {
    return core::onnx::read_tensor(std::as_bytes(std::span(contents)));
  }
  std::string found = contents.empty() ? "an empty file" : "another kind of file";
  if (contents.starts_with("PK")) found = "a zip archive, such as an .npz";
  fail_file("It is not in a format that Stepdown reads.", found,
            ".npy, IDX, ONNX .pb, PNG or JPEG");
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

Tensor read_array(const std::string& path, const Port& port, const Normalisation& normalisation) {
  const std::string contents = read_file(path);
  try {
    return as_meant(
        parse(path, is_gzipped(contents) ? gunzip(contents) : contents, port, normalisation), port);
  } catch (const Error& error) {
    Reason reason = error.reason();
    if (reason.code.starts_with("model.") || reason.code == "limit.exceeded") {
      reason.code = "file.invalid";
      reason.remedy = "Save the file again.";
    }
    reason.message = fmt::format("File '{}': {}", path, reason.message);
    throw Error(std::move(reason));
  }
}

}  // namespace stepdown::tools
