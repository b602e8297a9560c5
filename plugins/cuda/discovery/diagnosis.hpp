// From facts to reasons. Nothing here looks at the machine.
#pragma once

#include <variant>

#include "plugins/cuda/discovery/facts.hpp"

namespace stepdown::cuda {

struct Choice {
  const Copy* cublas = nullptr;
  const Copy* cudnn = nullptr;  // Null if it isn't needed.
};

// The libraries to use on a GPU, or every change that it would take.
std::variant<Choice, Reason> fit(const GpuFacts& gpu, const Software& software);

// For a driver that is absent, doesn't load, fails to start or lists no GPU.
Reason explain_driver(const Machine& machine, const Software& software);

// For a cuInit that lacked memory. `status` says how it failed.
Reason no_address_space(const AddressSpace& space, const std::string& status);

// For `explain_driver`: what would still stand in the way if the driver were sound and new enough.
std::optional<Reason> fit_without_driver(int capability, Software software);

}  // namespace stepdown::cuda
