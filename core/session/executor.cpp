#include "core/session/executor.hpp"

#include <cstring>

namespace stepdown::core {

void Executor::run(const Plan& plan, std::span<const Feed> inputs, std::span<const Tensor> outputs,
                   const Control& control) {
  std::erase_if(domains_, [](const auto& each) {
    return each.second.device && each.second.device->is_lost();
  });
  control_ = &control;
  inputs_ = inputs;
  outputs_ = outputs;
  arenas_.clear();
  for (const Arena& arena : plan.schedule.arenas) {
    working_ = arena.device;
    arenas_.push_back(&provide(arena));
  }
  try {
    for (const Step& step : plan.schedule.steps) perform(plan, step);
    enter(nullptr);
  } catch (...) {
    // Queued work may still use the caller's memory. The first failure is the one to tell.
    try {
      enter(nullptr);
    } catch (const Failure&) {
      active_ = nullptr;
    }
    throw;
  }
}

Executor::Domain& Executor::provide(const Arena& arena) {
  const Device* device = arena.device;
  Domain& domain = domains_[device != nullptr ? device->domain() : STEPDOWN_HOST_DOMAIN];
  if (device != nullptr && domain.device == nullptr) {
    domain.queue = device->create_queue();
    domain.device = device->shared_from_this();
  }
  if (arena.bytes <= domain.capacity) return domain;
  domain.memory.reset();
  domain.capacity = 0;
  domain.memory =
      device != nullptr ? domain.device->allocate(arena.bytes) : allocate_on_host(arena.bytes);
  domain.capacity = arena.bytes;
  return domain;
}

std::int32_t Executor::should_stop(void* self) {
  return static_cast<Executor*>(self)->control_->should_stop() ? 1 : 0;
}

void Executor::perform(const Plan& plan, const Step& step) {
  Domain& domain = *arenas_[step.arena];
  enter(&domain);
  if (const auto* run = std::get_if<RunStep>(&step.action)) {
    working_ = plan.devices[run->part].get();
    buffers_.clear();
    for (const Location& input : run->inputs) buffers_.push_back(buffer(input));
    for (const Location& output : run->outputs) buffers_.push_back(buffer(output));
    plan.programs[run->part].run({.struct_size = sizeof(stepdown_run),
                                  .inputs = buffers_.data(),
                                  .outputs = buffers_.data() + run->inputs.size(),
                                  .scratch = buffer(run->scratch),
                                  .queue = domain.queue.get(),
                                  .context = this,
                                  .should_stop = control_->can_stop() ? should_stop : nullptr,
                                  .trace = nullptr});
  } else if (const auto* constant = std::get_if<ConstantStep>(&step.action)) {
    std::copy_n(constant->values.data(), constant->values.type().bytes(),
                outputs_[constant->output].data());
  } else if (const auto& copy = std::get<CopyStep>(step.action); domain.device == nullptr) {
    std::memcpy(plugin::host_address(buffer(copy.to)), plugin::host_address(buffer(copy.from)),
                copy.bytes);
  } else {
    if (copy.direction == STEPDOWN_HOST_TO_DEVICE)
      working_ = plan.schedule.arenas[step.arena].device;
    domain.device->copy(domain.queue.get(), copy.direction, buffer(copy.to), buffer(copy.from),
                        copy.bytes);
  }
}

// Waits for the domain that was at work, if that is another.
void Executor::enter(Domain* domain) {
  if (domain == active_) return;
  const Domain* previous = std::exchange(active_, nullptr);
  if (previous != nullptr && previous->device != nullptr) {
    previous->device->wait(previous->queue.get());
  }
  active_ = domain;
}

Buffer Executor::buffer(const Location& location) const {
  switch (location.kind) {
    // The ABI has one type for both, and promises that inputs aren't written.
    case Location::kInput: return {const_cast<std::byte*>(inputs_[location.index].data), 0};
    case Location::kOutput: return {outputs_[location.index].data(), 0};
    default: return {arenas_[location.index]->memory.get(), location.offset};
  }
}

}  // namespace stepdown::core
