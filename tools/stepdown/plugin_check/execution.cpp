#include "tools/stepdown/plugin_check/execution.hpp"

#include <algorithm>
#include <thread>

namespace stepdown::tools::check {

Queue::Queue(const Device& device)
    : device_(device), handle_(device.in_host_memory() ? nullptr : device.create_queue()) {}

Queue::~Queue() {
  try {
    wait();
  } catch (const std::exception&) {
    return;  // The failure that came first is the one to tell.
  }
}

void Queue::wait() const {
  if (!device_.in_host_memory()) device_.wait(get());
}

void Queue::settle() const {
  constexpr std::chrono::milliseconds kPause(100);
  if (device_.in_host_memory()) return;
  wait();
  std::this_thread::sleep_for(kPause);
  wait();
}

Execution::Execution(const Trial& trial)
    : trial_(trial),
      memory_(trial.device, trial.sample, trial.compiled.program().cost().scratch_bytes,
              trial.layout) {
  memory_.fill(trial.sample);
}

void Execution::enqueue(const Queue& queue, bool is_patient) {
  memory_.upload(queue.get());
  if (is_patient) queue.settle();

  lent_ = memory_.buffers();
  stepdown_run run = trial_.hooks;
  run.struct_size = sizeof(stepdown_run);
  run.inputs = lent_.data();
  run.outputs = lent_.data() + trial_.sample.inputs.size();
  run.scratch = lent_.back();
  run.queue = queue.get();
  trial_.compiled.program().run(run);
  // The core uses the two lists again as soon as `run` has returned.
  std::ranges::fill(lent_, core::Buffer{});
  if (is_patient) queue.settle();

  memory_.download(queue.get());
  if (is_patient) queue.settle();
}

std::optional<Reason> Execution::fault() const {
  if (std::optional<Reason> reason = memory_.stray_write()) return reason;
  return memory_.wrong_output(trial_.sample, trial_.tolerance);
}

std::optional<Reason> fault_of(const Trial& trial, bool is_patient) {
  Execution execution(trial);
  const Queue queue(trial.device);
  execution.enqueue(queue, is_patient);
  queue.wait();
  std::optional<Reason> fault = execution.fault();
  if (fault) queue.settle();  // Work that is late must not find its memory gone.
  return fault;
}

}  // namespace stepdown::tools::check
