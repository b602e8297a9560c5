// Saying what a file is, if it is no whole ONNX model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stepdown::core::onnx {

// How long the message must be, if it ends inside one of its own fields.
std::optional<std::uint64_t> length_promised(std::string_view bytes);

// `what` is "The model", or the like. One that has `parsed` is a message without a graph.
[[noreturn]] void fail_unparsed(std::string_view bytes, const std::string& what, bool parsed);

}  // namespace stepdown::core::onnx
