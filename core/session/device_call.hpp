// The part that tensors on a device play in one call. A call has one such device: that of its
// inputs, or else the one that computes its outputs. What happens depends on where each step runs:
//
//                       a step on that device                any other step, or the planner
//   reads an input      where it lies; or a copy within      a copy on the host, made at the first
//                       the device, if it isn't aligned      read. Without the device, an error.
//   writes an output    straight into the output's block     on the host, uploaded at the end.
//                                                            Without the device, it stays there.
//
// So plans know nothing of this, and a run that steps down needs no special case. For one thread.
#pragma once

#include <list>

#include "core/plan/device_input.hpp"
#include "core/plan/plan.hpp"
#include "core/session/exchange.hpp"
#include "core/session/inputs.hpp"
#include "core/session/outputs.hpp"

namespace stepdown::core {

class DeviceCall {
 public:
  DeviceCall(Exchange& exchange, void* stream, bool wants_outputs)
      : exchange_(exchange), stream_(stream), wants_outputs_(wants_outputs) {}

  // Checks the inputs that lie on a device, and completes their feeds, which then borrow from this.
  void bind(const onnx::Model& model, BoundInputs& inputs);

  // Before each run of a plan. Throws if the inputs lie on the wrong GPU for it.
  void provide_for(const Plan& plan, const Bindings& bindings,
                   std::span<const Destination> destinations);
  // After a run that failed.
  void note_failure();
  // After the last run. Uploads the outputs that were written on the host. Those that then lie on
  // the device are left without data.
  void finish(std::vector<Tensor>& outputs);
  // Null for one that lies on the host.
  [[nodiscard]] std::shared_ptr<DeviceOutput> output(std::size_t position) const;

  // The rest is for the executor.
  [[nodiscard]] void* stream() const { return stream_; }
  // Whether the device can work on the caller's tensors where they lie.
  [[nodiscard]] bool is_shared_with(const Device& device) const;
  // Null unless the output has memory on the device.
  [[nodiscard]] std::byte* output_address(std::size_t position) const;
  void note_written(std::size_t position) { outputs_.at(position).is_written = true; }
  // False, and nothing is done, unless both lie on the device.
  bool copy_to_output(std::size_t position, const Feed& input);

 private:
  struct Output {
    std::shared_ptr<DeviceOutput> memory;
    bool is_written = false;
  };

  void check_inputs_suit(const Plan& plan) const;
  void adopt_device_of(const Plan& plan);
  void allocate_outputs(const Plan& plan, const Bindings& bindings,
                        std::span<const Destination> destinations);

  Exchange& exchange_;
  void* stream_;
  bool wants_outputs_;
  Exchange::Access access_;  // Without a device, until there is one.
  std::list<DeviceInput> inputs_;
  std::map<std::size_t, Output> outputs_;  // By position.
};

}  // namespace stepdown::core
