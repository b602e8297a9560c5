// Bounds far above real models, past which a file is refused before it can cost much time or
// memory. docs/operators.md lists them.
#pragma once

#include <cstddef>
#include <string_view>

namespace stepdown::core {

inline constexpr std::size_t kMaxNodes = 1'000'000;  // And as many weights.
inline constexpr std::size_t kMaxExpandedNodes = 8 * kMaxNodes;
// The inputs, outputs and attributes of all nodes together.
inline constexpr std::size_t kMaxNodeParts = 16 * kMaxNodes;
inline constexpr std::size_t kMaxPorts = 65'536;
inline constexpr std::size_t kMaxAttributes = 256;
inline constexpr std::size_t kMaxProperties = 16'384;  // Of the metadata.
inline constexpr std::size_t kMaxNesting = 32;
// Of a list of numbers that isn't stored as raw bytes.
inline constexpr std::size_t kMaxListLength = std::size_t{1} << 28;
// Of a tensor that shapes are computed from, or by which folding may exceed the weights it reads.
inline constexpr std::size_t kMaxMadeUpBytes = std::size_t{64} << 20;

// Throws `limit.exceeded`. `things` is plural.
void check_count(std::size_t count, std::size_t most, std::string_view things);

}  // namespace stepdown::core
