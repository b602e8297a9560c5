// What the driver's errors mean, once a GPU has been chosen.
#pragma once

#include <stepdown/plugin/failure.hpp>

#include "plugins/cuda/discovery/facts.hpp"

namespace stepdown::cuda {

struct DriverError {
  int status = 0;
  std::string text{};  // "cuMemAlloc_v2 gave 2 (CUDA_ERROR_OUT_OF_MEMORY)"
  GpuFacts gpu{};
  Build build{};
  int driver_cuda = 0;
  std::optional<std::uint64_t> free{};  // Memory, if that is known.
  std::uint64_t wanted = 0;             // 0 while a context or a library is starting.
};

// Whether all that was made in the context is gone: it met a sticky error, or the host reset it.
bool is_fatal(int status);

plugin::Failure failure_for(const DriverError& error);

// For a library that says that it has no code for the GPU.
[[noreturn]] void fail_architecture(const std::string& library, const GpuFacts& gpu,
                                    const std::string& what);

}  // namespace stepdown::cuda
