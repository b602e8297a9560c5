// What to do about a model that is refused, for someone who has only its file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stepdown::core::onnx {

// The ops are named with their domains.
std::string remedy_for_ops(const std::vector<std::string>& ops);
// `kind` is an element type's name, or "a sequence" or the like.
std::string remedy_for_type(std::string_view kind);

}  // namespace stepdown::core::onnx
