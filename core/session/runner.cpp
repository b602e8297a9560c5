#include "core/session/runner.hpp"

#include <fmt/format.h>

namespace stepdown::core {
namespace {

// Each failure takes a backend out, but other threads may bring one back.
constexpr int kMaxFailures = 32;

Reason explain(const Failure& failure, const Plan& plan, const Bindings& bindings) {
  if (failure.node() >= plan.nodes.size() || plan.nodes[failure.node()].origins.empty())
    return failure.reason();
  return at_node(failure.reason(), bindings, plan.nodes[failure.node()].origins.front());
}

}  // namespace

void Runner::prepare(const Bindings& bindings) {
  Attempt attempt;
  plans_.get(bindings, 0, attempt, {});
}

Runner::Outcome Runner::run(const Bindings& bindings, std::size_t start,
                            const Cancellation& cancellation,
                            std::span<const Destination> destinations, State* state) {
  Attempt attempt;
  for (int failures = 1;; ++failures) {
    std::shared_ptr<const Plan> plan = [&] {
      const Traced planning(trace_, "plan");
      return plans_.get(bindings, start, attempt, cancellation);
    }();
    cancellation.check();
    if (plan->has_lost_device() && failures < kMaxFailures)
      continue;  // By a fork in a callback, say.
    ExecutorPool::Lease executor(executors_, plan->max_runs, cancellation);
    const bool is_last = plan->segment.end == bindings.model().nodes.size();
    std::vector<Tensor> outputs =
        make_outputs(bindings.model(), plan->outputs,
                     destinations.first(is_last ? destinations.size() : 0), bindings.inputs());
    const Time began = os::Clock::now();
    try {
      executor->run({bindings, *plan, outputs, cancellation, trace_, state});
      return {std::move(plan), std::move(outputs)};
    } catch (const Failure& failure) {
      const Device* culprit = executor->failed_device();
      Reason reason = explain(failure, *plan, bindings);
      if (failure.status() == STEPDOWN_BAD_INPUT || culprit == nullptr) throw Error(reason);
      if (failure.status() == STEPDOWN_CANCELLED) cancellation.check();
      const std::string id = culprit->id();
      plans_.drop(*plan);
      executor.discard();
      cancellation.check();
      if (options().strict || failures >= kMaxFailures) {
        reason.message = fmt::format("{} failed. {}", id, reason.message);
        throw Error(reason);
      }
      attempt.wasted += os::Clock::now() - began + os::Clock::duration(1);
      if (!plan->has_lost_device())
        attempt.failed_devices.emplace(id, Failure(failure.status(), reason));
    }
  }
}

}  // namespace stepdown::core
