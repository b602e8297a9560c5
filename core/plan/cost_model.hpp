// Rough times for a node on the CPU, for a node on a device, and for a copy between the two.
#pragma once

#include "core/plan/support.hpp"

namespace stepdown::core {

struct Rates {
  double operations;  // In a second, where a multiply-add is two.
  double bytes;       // Read or written in a second.
};

// All the numbers that placement is tuned by. They are round figures for a desktop CPU, a modest
// GPU and pageable copies over PCIe 3. No real device has calibrated them.
inline constexpr struct {
  Rates cpu{.operations = 200e9, .bytes = 20e9};
  Rates device{.operations = 2000e9, .bytes = 100e9};
  double copy_bytes_per_second = 6e9;
  // For a copy of any size: the wait for it, and starting another subgraph.
  double seconds_per_copy = 30e-6;
  // New shapes keep their family's placement unless the best one is faster by this factor.
  double family_tolerance = 1.25;
} kCosts;

// The longer of its arithmetic and its memory traffic.
double node_seconds(const Graph& graph, NodeId id, const SymbolValues& values, const Rates& rates);

double copy_seconds(std::uint64_t bytes);

// For a composite whose inputs and result lie on the device: each part where it would run, and the
// copies between them.
double seconds_in_parts(const OfferedParts& parts);

}  // namespace stepdown::core
