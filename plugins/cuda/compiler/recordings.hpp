// A program's CUDA graphs. Enqueuing a kernel takes the host longer than a small one takes the GPU,
// so a run that repeats an earlier one is recorded, and from then on enqueued with one call.
#pragma once

#include <list>
#include <mutex>

#include "plugins/cuda/runtime/recording.hpp"

namespace stepdown::cuda {

// Safe from many threads, each with addresses of its own.
class Recordings {
 public:
  // All that differs between runs. A graph has these in it.
  using Addresses = std::vector<const void*>;

  // On trial, a failure to record is thrown. Otherwise only the loss of the device is.
  Recordings(const Gpu& gpu, bool is_on_trial) : gpu_(gpu), is_on_trial_(is_on_trial) {}

  // The graph of what `enqueue` does on the queue, or null if the caller is to enqueue that itself:
  // these addresses are new, or recording has failed. The context must be current.
  std::shared_ptr<const Recording> get(const Addresses& addresses, Queue& queue,
                                       const std::function<void()>& enqueue);

 private:
  struct Entry {
    Addresses addresses;
    std::shared_ptr<const Recording> recording{};
  };

  // These two need the lock. The entry moves to the front; one that is new may push the last out.
  [[nodiscard]] bool is_known(const Addresses& addresses) const;
  Entry& entry_for(const Addresses& addresses);

  const Gpu& gpu_;
  bool is_on_trial_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The latest used comes first.
  int failures_ = 0;
};

}  // namespace stepdown::cuda
