#include "core/session/state_call.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace stepdown::core {
namespace {

const Segment::Cache* cache_in(const Plan& plan, std::size_t pair) {
  const auto found = std::ranges::find(plan.segment.caches, pair, &Segment::Cache::pair);
  return found != plan.segment.caches.end() ? &*found : nullptr;
}

}  // namespace

StateCall::StateCall(SessionState& state, const onnx::Model& model, std::span<Feed> feeds)
    : state_(state),
      in_use_(state),
      model_(model),
      feeds_(feeds),
      given_(state.pairs_.size()),
      cache_feeds_(state.pairs_.size()),
      lengths_(state.pairs_.size()) {
  for (std::size_t i = 0; i < state.pairs_.size(); ++i) {
    const std::size_t input = state.pairs_[i].input;
    SessionState::Entry& entry = state.entries_[i];
    const std::optional<std::size_t> row_axis = entry.input.row_axis;
    if (feeds[input].is_given()) {
      given_[i] = StateTensor(Tensor(feeds[input].type, feeds[input].host_data()), row_axis);
    } else if (!entry.tensor.has_value()) {
      given_[i] = StateTensor(first_value(model.inputs[input], row_axis, model, feeds), row_axis);
    }
    tensors_.push_back(given_[i].has_value() ? &given_[i] : &entry.tensor);
  }
  for (std::size_t i = 0; i < state.pairs_.size(); ++i) {
    feeds[state.pairs_[i].input] = {tensors_[i]->type(), tensors_[i]->dense_data()};
    offer_buffer(i);
  }
}

StateCall::~StateCall() {
  if (!is_committed_) leave_devices();
}

void StateCall::offer_buffer(std::size_t pair) {
  const TensorType& type = tensors_[pair]->type();
  if (state_.entries_[pair].input.row_axis != 2 || type.rank() != 4 || type.count() == 0 ||
      tensors_[pair]->length() > INT32_MAX / 2)
    return;
  lengths_[pair].assign(type.shape[0], static_cast<std::int32_t>(tensors_[pair]->length()));
  cache_feeds_[pair] = {.buffer = {tensors_[pair]->roomy_type()},
                        .lengths = {{STEPDOWN_INT32, {type.shape[0]}},
                                    reinterpret_cast<const std::byte*>(lengths_[pair].data())}};
}

void StateCall::check(std::span<const Destination> destinations) const {
  for (const Destination& destination : destinations) {
    const std::size_t output = output_for_destination(model_, destination.name);
    if (std::ranges::count(state_.pairs_, output, &StatePair::output) == 0) continue;
    const std::string& name = model_.outputs[output].name;
    throw Error({.code = "argument.invalid",
                 .message = fmt::format("Output '{}' has a buffer, but goes to the state.", name),
                 .remedy = "Leave that buffer out."});
  }
}

void StateCall::provide_for(const Plan* plan) {
  const auto is_used = [&](const std::string& domain) {
    return std::ranges::any_of(plan->schedule.arenas, [&](const Arena& arena) {
      return arena.device != nullptr && arena.device->domain() == domain;
    });
  };
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    Feed& feed = feeds_[state_.pairs_[i].input];
    if (plan == nullptr || cache_in(*plan, i) == nullptr) {
      feed.data = tensors_[i]->make_dense();
      continue;
    }
    tensors_[i]->drop_mirrors_unless(is_used);
    Feed& buffer = cache_feeds_[i].buffer;
    buffer.data = tensors_[i]->lay_out(buffer.type);
    feed.data = tensors_[i]->dense_data();
  }
}

void StateCall::leave_devices() {
  for (StateTensor* tensor : tensors_)
    tensor->drop_mirrors_unless([](const std::string& /*domain*/) { return false; });
}

bool StateCall::add_remedy(Reason& reason) const {
  if (reason.code != "input.shape" || state_.length() == 0) return false;
  if (reason.remedy.find("state") != std::string::npos) return false;
  reason.remedy += fmt::format(
      " The past comes from the state, which has {} tokens. For another batch size, or "
      "another text, rewind it to 0.",
      state_.length());
  return true;
}

// A merged decoder gives an empty output for cross-attention's keys, once it has them.
bool StateCall::is_unchanged(std::size_t pair, const Tensor& output) const {
  if (state_.entries_[pair].input.is_cross_attention && output.type().count() == 0) return true;
  const std::byte* held = tensors_[pair]->dense_data();
  return held != nullptr && output.type() == tensors_[pair]->type() &&
         std::equal(held, held + output.type().bytes(), output.data());
}

void StateCall::commit(const Plan& plan, std::vector<Tensor>& outputs) {
  // First all that can fail.
  std::vector<StateTensor> replacements(tensors_.size());
  std::vector<std::optional<Tensor>> starts(tensors_.size());
  bool adds_rows = false;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const auto [output, input] = state_.pairs_[i];
    const std::optional<std::size_t> row_axis = state_.entries_[i].input.row_axis;
    if (const Segment::Cache* cache = cache_in(plan, i)) {
      if (cache->starts) starts[i] = outputs[*cache->starts];
      adds_rows = true;
    } else if (!is_unchanged(i, outputs[output])) {
      check_feed(model_.inputs[input], outputs[output].type());
      replacements[i] = StateTensor(outputs[output], row_axis);
      if (row_axis) adds_rows = true;
    }
  }

  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    SessionState::Entry& entry = state_.entries_[i];
    Tensor output = std::exchange(outputs[state_.pairs_[i].output], {});
    const bool is_appended = cache_in(plan, i) != nullptr;
    if (adds_rows && entry.input.row_axis && !entry.input.is_cross_attention)
      entry.stands_still = !is_appended && !replacements[i].has_value();
    if (given_[i].has_value()) entry.tensor = std::move(given_[i]);
    if (is_appended) entry.tensor.append(std::move(output), std::move(starts[i]));
    if (replacements[i].has_value()) entry.tensor = std::move(replacements[i]);
  }
  state_.note_length();
  is_committed_ = true;
  outputs.resize(model_.outputs.size());
}

}  // namespace stepdown::core
