#include "core/session/state.hpp"

#include <cstring>

namespace stepdown::core {

void State::move_to(const Device* device) {
  const bool stays =
      device_ ? device != nullptr && device->domain() == device_->domain() && !device_->is_lost()
              : device == nullptr;
  if (stays && blocks_[0]) return;
  snapshot_ = read();
  saved_version_ = version_;
  let_go();
  std::array<Handle, 2> blocks;
  for (Handle& block : blocks)
    block = device != nullptr ? device->allocate(bytes_) : allocate_on_host(bytes_);
  if (device != nullptr) {
    Handle queue = device->create_queue();
    device->copy(queue.get(), STEPDOWN_HOST_TO_DEVICE, {blocks[0].get(), 0}, {snapshot_.data(), 0},
                 bytes_);
    device->wait(queue.get());
    device_ = device->shared_from_this();
    queue_ = std::move(queue);
  } else {
    std::memcpy(blocks[0].get(), std::exchange(snapshot_, {}).data(), bytes_);
  }
  blocks_ = std::move(blocks);
}

void State::advance() {
  std::swap(blocks_[0], blocks_[1]);
  ++version_;
}

Tensor State::read() {
  const TensorType type{STEPDOWN_UINT8, {static_cast<std::int64_t>(bytes_)}};
  if (!device_) return blocks_[0] ? Tensor(type, blocks_[0].get()) : snapshot_;
  if (saved_version_ == version_) return snapshot_;
  try {
    if (device_->is_lost()) throw Failure(STEPDOWN_DEVICE_LOST, device_->why_lost());
    const Tensor contents(type);
    device_->copy(queue_.get(), STEPDOWN_DEVICE_TO_HOST, {contents.data(), 0}, current(0), bytes_);
    device_->wait(queue_.get());
    saved_version_ = version_;
    return snapshot_ = contents;
  } catch (const Failure&) {
    version_ = saved_version_;
    let_go();
    throw StateLost();
  }
}

void State::let_go() {
  blocks_ = {};
  queue_.reset();
  device_.reset();
}

}  // namespace stepdown::core
