#include "core/session/session.hpp"

#include <fmt/format.h>

#include "core/onnx/check.hpp"
#include "core/session/flow.hpp"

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

Session::Session(onnx::Model model, const Options& options)
    : model_(onnx::check(std::move(model))),
      plans_(options),
      nonce_(os::Clock::now().time_since_epoch().count()) {}

void Session::prepare(std::span<const Argument> arguments) {
  const Traced call(trace_, "prepare");
  const BoundInputs inputs = bind_inputs(model_, arguments, Purpose::kPrepare);
  Bindings bindings(model_, inputs.feeds);
  bindings.bind_draw(0, 0);
  Attempt attempt;
  plans_.get(bindings, 0, attempt, {});
}

std::vector<Tensor> Session::run(std::span<const Argument> arguments, const Control& control,
                                 std::span<const Destination> destinations) {
  const Traced call(trace_, "run");
  const BoundInputs inputs = bind_inputs(model_, arguments, Purpose::kRun);
  Bindings bindings(model_, inputs.feeds);
  Flow flow(bindings);
  for (std::size_t position = 0;; bindings.advance(position)) {
    if (position < model_.nodes.size() && lies_between_plans(model_.nodes[position])) {
      control.check();
      position = flow.perform(position);
      continue;
    }
    if (model_.draw != onnx::kOmitted) bindings.bind_draw(draws_++, nonce_);
    auto [plan, outputs] = run_stretch(bindings, position, control, destinations);
    position = plan->stretch.end;
    if (position == model_.nodes.size()) return std::move(outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      bindings.bind(plan->stretch.outputs[i], std::move(outputs[i]));
    for (const auto& [slot, constant] : plan->stretch.left) bindings.bind(slot, constant);
  }
}

Session::Outcome Session::run_stretch(const Bindings& bindings, std::size_t start,
                                      const Control& control,
                                      std::span<const Destination> destinations) {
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
    const bool is_last = plan->stretch.end == model_.nodes.size();
    std::vector<Tensor> outputs =
        make_outputs(model_, plan->outputs, destinations.first(is_last ? destinations.size() : 0),
                     bindings.inputs());
    const Time began = os::Clock::now();
    try {
      executor->run({bindings, *plan, outputs, control, trace_});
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
