#include "core/onnx/remedies.hpp"

#include <algorithm>

#include "core/base/errors.hpp"

namespace stepdown::core::onnx {
namespace {

constexpr std::string_view kCutOut =
    " Keep this model on ONNX Runtime, or cut out the part between its numeric tensors with "
    "onnx.utils.extract_model, which needs only the file.";
constexpr std::string_view kRegister =
    " A program that uses Stepdown's own API can also register a kernel for an op on numbers: see "
    "docs/custom-ops.md.";
constexpr std::string_view kNoStrings = "Stepdown has no strings.";

struct OpRemedy {
  std::string_view prefix;
  std::string_view cause;
  std::string_view advice;
};

// The first that fits any of a model's missing ops is told.
constexpr OpRemedy kOpRemedies[] = {
    {"ai.onnx.ml.",
     "Stepdown has none of ai.onnx.ml, in which classical models such as scikit-learn's are "
     "written.",
     kCutOut},
    {"String", kNoStrings, kCutOut},
    {"RegexFullMatch", kNoStrings, kCutOut},
    {"TfIdfVectorizer", "Stepdown has no ops on text.", kCutOut},
    {"ai.onnx.contrib.", "These ops come from onnxruntime-extensions.", kCutOut},
    {"com.microsoft.extensions.", "These ops come from onnxruntime-extensions.", kCutOut},
    {"com.microsoft.nchwc.", "ONNX Runtime saved this file for one kind of CPU.",
     " Use the file that it was made from."},
    {"com.microsoft.EPContext", "This file holds code that was compiled for one kind of device.",
     " Use the file that it was made from."},
};

}  // namespace

std::string remedy_for_ops(const std::vector<std::string>& ops) {
  for (const OpRemedy& each : kOpRemedies) {
    const auto fits = [&](const std::string& op) { return op.starts_with(each.prefix); };
    if (std::ranges::any_of(ops, fits))
      return std::string(each.cause).append(each.advice).append(kRegister);
  }
  return std::string(kTryAnotherFile).append(kRegister);
}

std::string remedy_for_type(std::string_view kind) {
  if (kind == "string") return std::string(kNoStrings).append(kCutOut);
  const bool is_no_tensor = kind.starts_with("a ") || kind.starts_with("an ");
  if (!is_no_tensor) return kTryAnotherFile;
  return std::string("A model's own inputs and outputs must be tensors.").append(kCutOut);
}

}  // namespace stepdown::core::onnx
