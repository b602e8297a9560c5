// One sample on one device, through the real compile and run calls.
#pragma once

#include "core/plugin/device.hpp"
#include "core/self_test/samples.hpp"

namespace stepdown::core {

// All of a graph.
Subgraph whole(const Graph& graph);

// Why the device declines one of the graph's nodes, if it does.
std::optional<Reason> refusal_of(const Device& device, const Graph& graph);

class SampleRun {
 public:
  // Compiles and prepares. What the plugin was only lent is overwritten afterwards.
  SampleRun(const Device& device, const Graph& graph);

  [[nodiscard]] const Program& program() const { return program_; }

  // Runs samples of the same graph one after another, in the same memory and on the same queue.
  // There are guard bytes around each tensor, and garbage in the outputs and the scratch. If there
  // are several samples, their tensors are copied in many small pieces. Returns
  // `selftest.wrong_result` unless each gives what it expects, to `tolerance` of the largest value.
  [[nodiscard]] std::optional<Reason> run_in_turn(std::span<const Sample> samples,
                                                  double tolerance) const;

 private:
  const Device& device_;
  Program program_;
};

// What the device declares, but no more than float32 can promise, and no way out of the test.
double tolerance_of(const Device& device);

}  // namespace stepdown::core
