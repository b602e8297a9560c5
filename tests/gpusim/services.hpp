// What the simulated driver offers the other simulated libraries, and tests.
#pragma once

#include <cuda.h>

#include <functional>

#include "tests/gpusim/description.hpp"

namespace gpusim {

// Runs when its stream is synchronised. Any result but success is sticky.
using Work = std::function<CUresult()>;

class Services {
 public:
  // Counts a call of a library, and returns what it should fail for: a dead context, no context, or
  // an injected fault.
  virtual CUresult enter(const char* function) = 0;
  virtual CUcontext current() = 0;
  virtual const Card& card(CUcontext context) = 0;
  // Memory that a library takes for itself; negative to give it back.
  virtual bool reserve(CUcontext context, std::int64_t bytes) = 0;
  virtual CUresult enqueue(CUstream stream, Work work) = 0;
  // For work: whether the bytes lie in one allocation.
  virtual bool is_allocated(const void* start, std::uint64_t bytes) = 0;

  // Calls by function name, and "bytes to device", "TF32 operations" and "fused convolutions".
  virtual std::int64_t& counter(const std::string& name) = 0;
  // Contexts, modules, streams, allocations and the libraries' handles that are alive.
  virtual std::int64_t live_objects() = 0;
  // The nth call from now fails, counting from 1. 0 cancels that. Returns whether the fault that
  // was set before has happened.
  virtual bool fail_call(std::int64_t nth, CUresult status) = 0;
  // Forgets every context and error, as a new process would.
  virtual void reset() = 0;

 protected:
  ~Services() = default;
};

// Null unless the simulated driver is loaded.
inline Services* services() {
  static const auto find = []() -> Services* {
    void* function = symbol(loaded_driver(), "gpusim_services");
    return function != nullptr ? reinterpret_cast<Services* (*)()>(function)() : nullptr;
  };
  return find();
}

}  // namespace gpusim
