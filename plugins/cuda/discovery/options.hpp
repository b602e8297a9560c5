// The options and the tiers of the GPU plugins.
#pragma once

#include <array>

#include <stepdown/plugin/backend.hpp>

namespace stepdown::cuda {

// Whether a run that repeats an earlier one is replayed as a CUDA graph. While a stream is being
// recorded, CUDA fails any call that waits for the whole GPU, on any thread.
enum class Graphs { kOff, kOn, kUnlessHostUsesCuda };

// The tiers of docs/gpu.md.
inline constexpr const char* kAttentionTier = "attention";
inline constexpr const char* kCublasLtTier = "cublaslt";
inline constexpr const char* kSmallCopiesTier = "small_copies";
inline constexpr const char* kGraphsTier = "graphs";

// From this compute capability on, tensor cores take TF32 and bfloat16.
inline constexpr int kAmpere = 80;

struct DeviceOptions {
  static constexpr std::array kNames{"tf32", "graphs"};

  std::optional<bool> tf32;  // Unset, it follows the precision.
  Graphs graphs = Graphs::kUnlessHostUsesCuda;

  // Throws `option.invalid`.
  static DeviceOptions of(const plugin::Settings& settings);

  [[nodiscard]] bool uses_tf32(int capability, stepdown_precision precision) const;
  // In the order of testing. Graphs are last, so that they are tried with all that they will
  // record.
  [[nodiscard]] std::vector<plugin::OfferedTier> tiers_for(int capability) const;
};

}  // namespace stepdown::cuda
