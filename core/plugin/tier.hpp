// A part of a device's work that can be wrong or missing on one machine while the rest is sound.
// Each element type is one. The probe tests it by itself, and turns off only that if it fails.
#pragma once

#include <optional>
#include <string>

#include <stepdown/types.hpp>

namespace stepdown::core {

struct Tier {
  std::string name{};              // "float16"
  std::optional<Reason> reason{};  // Why it is off.
};

}  // namespace stepdown::core
