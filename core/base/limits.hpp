// Bounds far above real models, past which a file is refused before it can cost much time or
// memory. docs/operators.md lists them.
#pragma once

#include <cstddef>
#include <string_view>

namespace stepdown::core {

inline constexpr std::size_t kMostNodes = 1'000'000;  // And as many weights.
inline constexpr std::size_t kMostExpandedNodes = 8 * kMostNodes;
// The inputs, outputs and attributes of all nodes together.
inline constexpr std::size_t kMostNodeParts = 16 * kMostNodes;
inline constexpr std::size_t kMostPorts = 65'536;
inline constexpr std::size_t kMostAttributes = 256;
inline constexpr std::size_t kMostNesting = 32;
// Of a list of numbers that isn't stored as raw bytes.
inline constexpr std::size_t kLongestList = std::size_t{1} << 28;
// Of a tensor that shapes are computed from, or by which folding may exceed the weights it reads.
inline constexpr std::size_t kMostMadeUpBytes = std::size_t{64} << 20;

// Throws `limit.exceeded`. `things` is plural.
void check_count(std::size_t count, std::size_t most, std::string_view things);

}  // namespace stepdown::core
