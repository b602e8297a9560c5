#include "core/session/session.hpp"

#include "core/onnx/check.hpp"
#include "core/session/control_flow.hpp"

namespace stepdown::core {

namespace {

std::atomic<std::uint64_t> sessions_opened = 0;

}  // namespace

Session::Session(onnx::Model model, const Options& options)
    : id_(++sessions_opened),
      model_(onnx::check(std::move(model))),
      runner_(options, specialise_for_family),
      nonce_(os::Clock::now().time_since_epoch().count()) {}

void Session::prepare(std::span<const Argument> arguments) {
  const Traced call(runner_.trace(), "prepare");
  const BoundInputs inputs = bind_inputs(model_, arguments, Purpose::kPrepare);
  Bindings bindings(model_, inputs.feeds);
  bindings.bind_draw(0, 0);
  runner_.prepare(bindings);
}

std::vector<Tensor> Session::run(std::span<const Argument> arguments,
                                 const Cancellation& cancellation,
                                 std::span<const Destination> destinations, SessionState* state) {
  const Traced call(runner_.trace(), "run");
  BoundInputs inputs = bind_given_inputs(model_, arguments, Purpose::kRun);
  Bindings bindings(model_, inputs.feeds);
  if (state == nullptr) return run_segments(bindings, cancellation, destinations, nullptr);

  StateCall carried(*state, id_, model_, inputs.feeds);
  carried.check(destinations);
  carried.bind(bindings);
  try {
    return run_segments(bindings, cancellation, destinations, &carried);
  } catch (const Error& error) {
    Reason reason = error.reason();
    if (!carried.add_remedy(reason)) throw;
    throw Error(std::move(reason));
  }
}

std::vector<Tensor> Session::run_segments(Bindings& bindings, const Cancellation& cancellation,
                                          std::span<const Destination> destinations,
                                          StateCall* carried) {
  check_none_missing(model_, bindings.inputs(), Purpose::kRun);
  ControlFlow flow(bindings);
  ExecutorPool::Request request = runner_.begin_request();
  for (std::size_t position = 0;; bindings.advance(position)) {
    if (position < model_.nodes.size() && lies_between_plans(model_.nodes[position])) {
      cancellation.check();
      if (carried != nullptr) carried->provide_for(nullptr);
      position = flow.perform(position);
      continue;
    }
    if (model_.draw != onnx::kOmitted) bindings.bind_draw(draws_++, nonce_);
    auto [plan, outputs] =
        runner_.run(request, bindings, position, cancellation, destinations, nullptr, carried);
    position = plan->segment.end;
    if (position == model_.nodes.size()) {
      if (carried != nullptr) carried->commit(*plan, outputs);
      return std::move(outputs);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i)
      bindings.bind(plan->segment.outputs[i], std::move(outputs[i]));
    for (const auto& [slot, constant] : plan->segment.left) bindings.bind(slot, constant);
  }
}

}  // namespace stepdown::core
