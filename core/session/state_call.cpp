#include "core/session/state_call.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace stepdown::core {
namespace {

// The size of a free axis of the state's, as the inputs that were given tell it: by its name, or
// else as the batch.
std::int64_t size_for(const std::string& axis_name, const onnx::Model& model,
                      std::span<const Feed> feeds) {
  std::optional<std::int64_t> batch;
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    const Shape& shape = feeds[i].type.shape;
    if (feeds[i].type.type == 0 || shape.empty()) continue;
    const std::vector<std::string>& names = model.inputs[i].axis_names;
    const auto named = std::ranges::find(names, axis_name);
    if (!axis_name.empty() && named != names.end()) return shape[named - names.begin()];
    if (!batch) batch = shape[0];
  }
  return batch.value_or(1);
}

Tensor first_value(const onnx::Port& port, bool has_rows, const onnx::Model& model,
                   std::span<const Feed> feeds) {
  if (!port.shape) {
    throw Error({.code = "input.missing",
                 .message = fmt::format("The model doesn't declare the shape of '{}', which the "
                                        "state is to start with.",
                                        port.name),
                 .remedy = "Give that input in the first call."});
  }
  Shape shape = *port.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = size_for(port.axis_names[axis], model, feeds);
  }
  if (has_rows) shape.end()[-2] = 0;
  check_size(shape);
  Tensor zeros({port.type, std::move(shape)});
  std::fill_n(zeros.data(), zeros.type().bytes(), std::byte{0});
  return zeros;
}

const Segment::Cache* cache_in(const Plan& plan, std::size_t pair) {
  const auto found = std::ranges::find(plan.segment.caches, pair, &Segment::Cache::pair);
  return found != plan.segment.caches.end() ? &*found : nullptr;
}

bool is_same(const Tensor& output, const StateTensor& held) {
  const std::byte* data = held.dense_data();
  return data != nullptr && output.type() == held.type() &&
         std::equal(data, data + held.type().bytes(), output.data());
}

}  // namespace

StateCall::StateCall(SessionState& state, std::uint64_t session, const onnx::Model& model,
                     std::span<Feed> feeds)
    : state_(state),
      in_use_(state),
      model_(model),
      feeds_(feeds),
      given_(state.pairs_.size()),
      cache_feeds_(state.pairs_.size()),
      lengths_(state.pairs_.size()) {
  if (state.session_ != session) {
    throw Error({.code = "argument.invalid",
                 .message = "The state belongs to another session.",
                 .required = "a state that this session made",
                 .remedy = "Run it on its own session, or make a new one with this."});
  }
  for (std::size_t i = 0; i < state.pairs_.size(); ++i) {
    const std::size_t input = state.pairs_[i].input;
    SessionState::Entry& entry = state.entries_[i];
    if (feeds[input].type.type != 0) {
      given_[i] = StateTensor(Tensor(feeds[input].type, feeds[input].data));
    } else if (!entry.tensor.has_value()) {
      given_[i] = StateTensor(first_value(model.inputs[input], entry.has_rows, model, feeds));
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
  if (!state_.entries_[pair].has_rows || type.rank() != 4 || type.count() == 0 ||
      tensors_[pair]->length() > INT32_MAX / 2)
    return;
  lengths_[pair].assign(type.shape[0], static_cast<std::int32_t>(tensors_[pair]->length()));
  cache_feeds_[pair] = {.buffer = {tensors_[pair]->roomy_type()},
                        .lengths = {{STEPDOWN_INT32, {type.shape[0]}},
                                    reinterpret_cast<const std::byte*>(lengths_[pair].data())}};
}

void StateCall::check(std::span<const Destination> destinations) const {
  for (const StatePair& pair : state_.pairs_) {
    const std::string& name = model_.outputs[pair.output].name;
    const auto is_for_it = [&](const Destination& each) {
      return each.name == name || (each.name.empty() && model_.outputs.size() == 1);
    };
    if (std::ranges::none_of(destinations, is_for_it)) continue;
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

// An empty output stands for one that is unchanged: that is how a merged decoder passes over the
// keys of its encoder's output.
void StateCall::commit(const Plan& plan, std::vector<Tensor>& outputs) {
  // First all that can fail.
  std::vector<StateTensor> replacements(tensors_.size());
  std::vector<std::optional<Tensor>> starts(tensors_.size());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const auto [output, input] = state_.pairs_[i];
    if (const Segment::Cache* cache = cache_in(plan, i)) {
      if (cache->starts) starts[i] = outputs[*cache->starts];
    } else if (outputs[output].type().count() > 0 && !is_same(outputs[output], *tensors_[i])) {
      check_feed(model_.inputs[input], outputs[output].type());
      replacements[i] = StateTensor(outputs[output]);
    }
  }

  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    SessionState::Entry& entry = state_.entries_[i];
    Tensor output = std::exchange(outputs[state_.pairs_[i].output], {});
    const bool is_appended = cache_in(plan, i) != nullptr;
    if (given_[i].has_value()) {
      entry.tensor = std::move(given_[i]);
      entry.has_changed = false;
    }
    const bool had_contents = entry.tensor.type().count() > 0;
    if (had_contents && (is_appended || replacements[i].has_value())) entry.has_changed = true;
    if (is_appended) entry.tensor.append(std::move(output), std::move(starts[i]));
    if (replacements[i].has_value()) entry.tensor = std::move(replacements[i]);
  }
  state_.note_length();
  is_committed_ = true;
  outputs.resize(model_.outputs.size());
}

}  // namespace stepdown::core
