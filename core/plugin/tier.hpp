// A part of a device's work that can be wrong or missing on one machine while the rest is sound.
// Each element type is one, and so are the products of `precision=fast` and each that a plugin
// offers. The probe tests it by itself, and turns off only that if it fails.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <stepdown/types.hpp>

namespace stepdown::core {

inline constexpr std::string_view kFastTier = "fast";
// The error that its results may have, relative to the largest of them.
inline constexpr double kFastTolerance = 2e-2;

struct Tier {
  std::string name{};              // "float16"
  std::optional<Reason> reason{};  // Why it is off.
};

}  // namespace stepdown::core
