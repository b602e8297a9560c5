// How the workers of a machine divide the devices of a backend. It follows from their number and
// from total memory alone, so each comes to the same answer, whoever starts first.
#pragma once

#include "core/probe/verdict.hpp"

namespace stepdown::core {

class Share {
 public:
  // If each worker was given a device, by its launcher or by name, it is assumed that they were
  // spread evenly. If they weren't, an allocation fails and a worker steps down, which costs less
  // than leaving GPUs idle would.
  Share(const Verdict& verdict, int workers, int rank, std::optional<std::size_t> named,
        bool launcher_chose);

  [[nodiscard]] std::size_t device() const { return device_; }  // This worker's.
  [[nodiscard]] int workers() const { return workers_; }
  [[nodiscard]] int devices() const { return static_cast<int>(memories_.size()); }
  [[nodiscard]] int sharers() const {
    return sharers_of(device_slot_);
  }  // Of this worker's device.
  [[nodiscard]] std::uint64_t memory() const { return memories_[device_slot_]; }
  [[nodiscard]] std::uint64_t overhead() const { return overhead_; }

  // What each worker's plan may need if all are to keep their device.
  [[nodiscard]] std::uint64_t even_share() const;
  // Otherwise the lowest ranks keep it, as many as fit.
  [[nodiscard]] int keeping(std::uint64_t need) const;
  [[nodiscard]] bool keeps(std::uint64_t need) const { return turn_ < fitting(device_slot_, need); }
  // What this worker's plan may take in the end, with its workspaces.
  [[nodiscard]] std::uint64_t ceiling() const;

 private:
  [[nodiscard]] int sharers_of(std::size_t device) const;
  [[nodiscard]] int fitting(std::size_t device, std::uint64_t need) const;

  int workers_;
  std::vector<std::uint64_t> memories_;  // Of each device that the workers divide.
  std::size_t device_slot_;              // This worker's, among those.
  int turn_;                             // Among the sharers of its device.
  std::size_t device_;                   // Its index in the verdict.
  std::uint64_t overhead_;
};

}  // namespace stepdown::core
