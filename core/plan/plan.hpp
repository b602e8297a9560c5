// All that running a segment of a model on one set of input shapes takes.
#pragma once

#include "core/plan/schedule.hpp"
#include "core/plan/specialise.hpp"

namespace stepdown::core {

struct PlacedNode {
  std::vector<Origin> origins;
  Assignment assignment;
};

// Never changed once made, so that any number of threads can run it.
struct Plan {
  std::vector<std::shared_ptr<const Device>> devices;  // By part. They outlive the programs.
  std::vector<Program> programs;                       // By part.
  Segment segment;
  std::vector<TensorType> outputs;
  std::vector<PlacedNode> nodes;  // By NodeId.
  Schedule schedule;
  // Of the memory that the weights leave, the part that one run takes, where that is tightest.
  double memory_share = 0;
  std::optional<SharedGpuBudget> gpu_budget;
  std::vector<Decline> fallback_reasons;  // Usable backends that lost work by failing at it.
  bool has_transient_fallback = false;    // One of those may succeed another time.

  [[nodiscard]] bool has_lost_device() const;
  [[nodiscard]] bool uses(const std::string& id) const;
};

// Places and compiles. What a backend refuses to compile goes to the next. Throws a
// Failure of class STEPDOWN_DEVICE_LOST if a device is lost meanwhile.
Plan make_plan(Specialised specialised, const Bindings& bindings, Chain& chain,
               const FailedDevices& failed_devices);

}  // namespace stepdown::core
