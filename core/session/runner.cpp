#include "core/session/runner.hpp"

#include <fmt/format.h>

namespace stepdown::core {
namespace {

// Each failure takes a backend out, but other threads may bring one back.
constexpr int kMostFailures = 32;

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

Runner::Outcome Runner::run(const Bindings& bindings, std::size_t start, const Control& control,
                            std::span<const Destination> destinations, State* state) {
  Attempt attempt;
  for (int failures = 1;; ++failures) {
    std::shared_ptr<const Plan> plan = [&] {
      const Traced planning(trace_, "plan");
      return plans_.get(bindings, start, attempt, control);
    }();
    control.check();
    if (plan->has_lost_device() && failures < kMostFailures)
      continue;  // By a fork in a callback, say.
    Executors::Loan executor(executors_, plan->most_runs, control);
    const bool is_last = plan->stretch.end == bindings.model().nodes.size();
    std::vector<Tensor> outputs =
        make_outputs(bindings.model(), plan->outputs,
                     destinations.first(is_last ? destinations.size() : 0), bindings.inputs());
    const Time began = os::Clock::now();
    try {
      executor->run({bindings, *plan, outputs, control, trace_, state});
      return {std::move(plan), std::move(outputs)};
    } catch (const Failure& failure) {
      const Device* culprit = executor->culprit();
      Reason reason = explain(failure, *plan, bindings);
      if (failure.status() == STEPDOWN_BAD_INPUT || culprit == nullptr) throw Error(reason);
      if (failure.status() == STEPDOWN_CANCELLED) control.check();
      const std::string id = culprit->id();
      plans_.drop(*plan);
      executor.discard();
      control.check();
      if (options().strict || failures >= kMostFailures) {
        reason.message = fmt::format("{} failed. {}", id, reason.message);
        throw Error(reason);
      }
      attempt.wasted += os::Clock::now() - began + os::Clock::duration(1);
      if (!plan->has_lost_device()) attempt.bars.emplace(id, Failure(failure.status(), reason));
    }
  }
}

}  // namespace stepdown::core
