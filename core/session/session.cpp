#include "core/session/session.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/onnx/check.hpp"
#include "core/os/environment.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// Nobody needs telling that a machine has no GPU, or that a build without CUDA has no GPU plugin.
bool is_expected(const StepDown& step) {
  return step.reason.code == "device.none" ||
         (step.reason.code == "plugin.not_built" && !step.to.starts_with(reference::kName));
}

}  // namespace

Session::Session(onnx::Model model, const Options& options)
    : model_(onnx::check(std::move(model))), chain_(options.resolved()) {
  note_new_links();
}

void Session::prepare(std::span<const Argument> arguments) {
  plan_for(bind_inputs(model_, arguments, Purpose::kPrepare).feeds);
}

std::vector<Tensor> Session::run(std::span<const Argument> arguments) {
  const BoundInputs inputs = bind_inputs(model_, arguments, Purpose::kRun);
  const std::shared_ptr<const Plan> plan = plan_for(inputs.feeds);
  std::vector<Tensor> outputs(plan->outputs.begin(), plan->outputs.end());

  std::list<Executor> borrowed;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    borrowed.splice(borrowed.begin(), idle_, idle_.begin());
  }
  if (borrowed.empty()) borrowed.emplace_back();
  try {
    borrowed.front().run(*plan, inputs.feeds, outputs);
  } catch (const Failure& failure) {
    throw Error(explain(failure, *plan, borrowed.front().culprit(), inputs.feeds));
  }
  const std::lock_guard lock(mutex_);
  idle_.splice(idle_.begin(), borrowed);
  return outputs;
}

Snapshot Session::snapshot() const {
  const std::lock_guard lock(mutex_);
  return {plans_.empty() ? nullptr : plans_.front(), links_, {events_.begin(), events_.end()}};
}

std::shared_ptr<const Plan> Session::plan_for(std::span<const Feed> feeds) {
  if (auto plan = cached_plan(feeds)) return plan;
  const std::lock_guard planning(planning_);
  if (auto plan = cached_plan(feeds)) return plan;

  auto plan = std::make_shared<const Plan>(make_plan(model_, feeds, chain_));
  note_new_links();
  for (const StepDown& step : plan->step_downs) record(step, false);

  // The oldest goes only now: until the new plan held them, it may have been the last to hold the
  // packed weights.
  std::list<std::shared_ptr<const Plan>> evicted;
  const std::lock_guard lock(mutex_);
  plans_.push_front(plan);
  if (plans_.size() > kMostPlans) evicted.splice(evicted.end(), plans_, std::prev(plans_.end()));
  return plan;
}

std::shared_ptr<const Plan> Session::cached_plan(std::span<const Feed> feeds) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(plans_.begin(), plans_.end(),
                                  [&](const auto& plan) { return plan->fits(feeds); });
  if (found == plans_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, found);
  return plans_.front();
}

// Each unusable backend that the chain has passed since the last call is a step down.
void Session::note_new_links() {
  const std::deque<Link>& links = chain_.reached();
  for (auto link = links.begin() + std::ssize(links_); link != links.end(); ++link) {
    const auto next =
        std::find_if(link, links.end(), [](const Link& each) { return !!each.device; });
    if (next == links.end()) return;
    if (next != link) {
      const StepDown step{link->id, next->id, link->reason};
      // Two backends that fail for the very same reason take one line.
      const auto same = [&](const Link& earlier) { return earlier.reason == link->reason; };
      record(step, is_expected(step) || std::any_of(links.begin(), link, same));
    }
    if (link->warning) tell("using " + link->id, *link->warning);
    const std::lock_guard lock(mutex_);
    links_.push_back({link->id, link->reason});
  }
}

void Session::record(const StepDown& step, bool expected) {
  {
    const std::lock_guard lock(mutex_);
    events_.push_back({os::timestamp(), step});
    if (events_.size() > kMostEvents) events_.pop_front();
  }
  // Once per cause: new shapes may meet the same one for ever.
  if (expected || !told_.insert(step.from + step.reason.code).second) return;
  tell(fmt::format("using {} instead of {}", step.to, step.from), step.reason);
}

void Session::tell(const std::string& what, const Reason& reason) const {
  const std::string line = fmt::format("stepdown: {}. {}", what, reason.line());
  const MessageSink& sink = chain_.options().on_message;
  sink ? sink(line, reason) : os::print_line(line);
}

Reason Session::explain(const Failure& failure, const Plan& plan, const Device* device,
                        std::span<const Feed> feeds) const {
  Reason reason = failure.reason();
  if (failure.status() != STEPDOWN_BAD_INPUT && device != nullptr) {
    reason.message = fmt::format("{} failed. {}", device->id(), reason.message);
  }
  if (failure.node() >= plan.nodes.size() || plan.nodes[failure.node()].origins.empty())
    return reason;
  return at_node(std::move(reason), model_, plan.nodes[failure.node()].origins.front(), feeds);
}

}  // namespace stepdown::core
