// The device list of both GPU plugins.
#pragma once

#include <stepdown/plugin/backend.hpp>

#include "plugins/cuda/discovery/facts.hpp"

namespace stepdown::cuda {

// One GPU and the libraries that were chosen for it.
struct Token {
  std::string driver{};
  std::string identity{};
  std::vector<std::string> cublas{};  // Files, as in Copy.
  std::vector<std::string> cudnn{};

  [[nodiscard]] std::string text() const;
  static Token parse(const std::string& text);
};

// The memory domain of a GPU, which both plugins share.
std::string domain_of(const GpuFacts& gpu);

void list_gpus(const plugin::Probe& probe, bool needs_cudnn);

}  // namespace stepdown::cuda
