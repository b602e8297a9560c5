#include "core/session/session.hpp"

#include <fmt/format.h>

#include "core/onnx/check.hpp"

namespace stepdown::core {
namespace {

// Each failure takes a backend out, but other threads may bring one back.
constexpr int kMostFailures = 32;

}  // namespace

Session::Session(onnx::Model model, const Options& options)
    : model_(onnx::check(std::move(model))), plans_(options) {}

void Session::prepare(std::span<const Argument> arguments) {
  const Traced call(trace_, "prepare");
  Attempt attempt;
  plans_.get(model_, bind_inputs(model_, arguments, Purpose::kPrepare).feeds, attempt, {});
}

std::vector<Tensor> Session::run(std::span<const Argument> arguments, const Control& control,
                                 std::span<const Destination> destinations) {
  const Traced call(trace_, "run");
  const BoundInputs inputs = bind_inputs(model_, arguments, Purpose::kRun);
  Attempt attempt;
  for (int failures = 1;; ++failures) {
    const std::shared_ptr<const Plan> plan = [&] {
      const Traced planning(trace_, "plan");
      return plans_.get(model_, inputs.feeds, attempt, control);
    }();
    control.check();
    if (plan->has_lost_device() && failures < kMostFailures)
      continue;  // By a fork in a callback, say.
    Executors::Loan executor(executors_, plan->most_runs, control);
    std::vector<Tensor> outputs = make_outputs(model_, plan->outputs, destinations, inputs.feeds);
    const Time start = os::Clock::now();
    try {
      executor->run({model_, *plan, inputs.feeds, outputs, control, trace_});
      return outputs;
    } catch (const Failure& failure) {
      const Device* culprit = executor->culprit();
      Reason reason = explain(failure, *plan, inputs.feeds);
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
      attempt.wasted += os::Clock::now() - start + os::Clock::duration(1);
      if (!plan->has_lost_device()) attempt.bars.emplace(id, Failure(failure.status(), reason));
    }
  }
}

Reason Session::explain(const Failure& failure, const Plan& plan,
                        std::span<const Feed> feeds) const {
  if (failure.node() >= plan.nodes.size() || plan.nodes[failure.node()].origins.empty())
    return failure.reason();
  return at_node(failure.reason(), model_, plan.nodes[failure.node()].origins.front(), feeds);
}

}  // namespace stepdown::core
