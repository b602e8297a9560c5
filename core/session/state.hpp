// The block of a Residency: two versions on the device that works on it, and a snapshot on the
// host.
#pragma once

#include "core/plugin/device.hpp"

namespace stepdown::core {

// The device has gone, and the state is that of its snapshot again.
struct StateLost {};

class State {
 public:
  State(Tensor contents, std::uint64_t version)
      : snapshot_(std::move(contents)),
        bytes_(snapshot_.type().bytes()),
        version_(version),
        saved_version_(version) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() = default;

  [[nodiscard]] std::uint64_t version() const { return version_; }
  // What a lost device would set it back to.
  [[nodiscard]] std::uint64_t saved_version() const { return device_ ? saved_version_ : version_; }

  // Null is the host. Throws StateLost, or Failure if the new device fails.
  void move_to(const Device* device);
  [[nodiscard]] Buffer current(std::uint64_t offset) const { return {blocks_[0].get(), offset}; }
  [[nodiscard]] Buffer next(std::uint64_t offset) const { return {blocks_[1].get(), offset}; }
  // Makes the next version the current one.
  void advance();

  // The current bytes, which become the snapshot. Throws StateLost.
  Tensor read();

 private:
  void let_go();

  Tensor snapshot_;  // Dropped while the blocks are on the host.
  std::uint64_t bytes_;
  std::uint64_t version_;
  std::uint64_t saved_version_;
  std::shared_ptr<const Device> device_;
  Handle queue_;
  std::array<Handle, 2> blocks_;
};

}  // namespace stepdown::core
