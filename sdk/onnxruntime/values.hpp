// A value is a dense tensor in the host's memory. A copy of one shares its elements.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <memory>
#include <span>

#include <stepdown/types.hpp>

#include "sdk/onnxruntime/memory_info.hpp"

struct OrtValue {
  stepdown::Type type = 0;  // 0 for one that holds nothing: a bound output, before the run.
  stepdown::Shape shape{};
  std::span<std::byte> bytes{};
  std::shared_ptr<const void> owner{};  // Keeps the elements alive, unless they are the caller's.
  OrtMemoryInfo memory{};

  [[nodiscard]] bool is_tensor() const { return type != 0; }
};
