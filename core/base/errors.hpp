// The ways in which a model can be wrong. Whoever knows the node adds its name on the way up.
#pragma once

#include <stepdown/types.hpp>

namespace stepdown::core {

// Shapes that don't fit together: `input.shape`.
[[noreturn]] void fail_shape(std::string message, std::string found, std::string required);

// The model breaks ONNX's rules: `model.invalid`.
[[noreturn]] void fail_invalid(std::string message, std::string found = {},
                               std::string required = {});

// The model may be right, but Stepdown can't run it: `model.unsupported`.
[[noreturn]] void fail_unsupported(std::string message, std::string found = {},
                                   std::string required = {});

// A size beyond what Stepdown handles: `limit.exceeded`.
[[noreturn]] void fail_limit(std::string message, std::string found, std::string required);

// More memory than there is: `memory.over_budget`.
Reason over_budget(const std::string& what, std::uint64_t needed, std::uint64_t available);

// Too few descriptors, threads or addresses are left, for now: `process.at_limit`.
Reason at_limit(std::string found);
// The same, as the likely cause of another failure.
Reason failed_near_limit(const std::string& scarce_resource, const Reason& failure);

inline constexpr const char* kDownloadAgain =
    "Download or export the model again; onnx.checker can tell whether a file is sound.";
// Most users have only downloaded their model, and can't export it in another way.
inline constexpr const char* kTryAnotherFile =
    "Look for another file of this model: publishers often offer a plain float32 one. Otherwise "
    "keep this one on ONNX Runtime, and report what `stepdown info` shows of it.";

}  // namespace stepdown::core
