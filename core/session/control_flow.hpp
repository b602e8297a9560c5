// The nodes that the session performs itself, between plans: loops, ops on sequences, and ops whose
// results have shapes that depend on data.
#pragma once

#include "core/plan/specialise.hpp"

namespace stepdown::core {

// For one run.
class ControlFlow {
 public:
  explicit ControlFlow(Bindings& bindings) : bindings_(bindings), nodes_(bindings.model().nodes) {}

  // For a node that lies_between_plans, unless it is a custom op. Returns the position of the next
  // one.
  std::size_t perform(std::size_t position);

 private:
  // An input that is read in steps, or an output that is gathered in steps.
  struct Scanned {
    std::int64_t axis;
    bool backwards;
    std::vector<Tensor> steps{};
  };

  struct Loop {
    std::size_t start;
    bool is_scan;
    std::int64_t trip = 0;
    std::int64_t max_trips = INT64_MAX;
    bool goes_on = true;
    std::vector<HostValue> carried{};
    std::vector<Scanned> inputs{};
    std::vector<Scanned> outputs{};
    std::uint64_t gathered_bytes = 0;
  };

  void compute(const onnx::Node& node);
  void enter(std::size_t position);
  void take_results(const onnx::Node& end);
  void bind_body_inputs(const Loop& loop);
  std::vector<TensorType> row_types_without_a_trip(const Loop& loop);
  std::size_t leave();

  Bindings& bindings_;
  const std::vector<onnx::Node>& nodes_;
  std::vector<Loop> loops_;
};

}  // namespace stepdown::core
