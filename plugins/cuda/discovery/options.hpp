// The options of the GPU plugins.
#pragma once

#include <array>

#include <stepdown/plugin/backend.hpp>

namespace stepdown::cuda {

// Whether a run that repeats an earlier one is replayed as a CUDA graph. While a stream is being
// recorded, CUDA fails any call that waits for the whole GPU, on any thread.
enum class Graphs { kOff, kOn, kUnlessHostUsesCuda };

struct DeviceOptions {
  static constexpr std::array kNames{"tf32", "graphs"};

  bool tf32 = false;
  Graphs graphs = Graphs::kUnlessHostUsesCuda;

  // Throws `option.invalid`.
  static DeviceOptions of(const plugin::Settings& settings);
};

}  // namespace stepdown::cuda
