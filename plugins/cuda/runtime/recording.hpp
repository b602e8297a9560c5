// Work that was captured from a stream, as an executable CUDA graph.
#pragma once

#include <functional>

#include "plugins/cuda/runtime/gpu.hpp"

namespace stepdown::cuda {

class Recording {
 public:
  // Records what `enqueue` puts on the queue, and runs none of it. If that fails, it throws
  // and leaves the queue as it was. The context must be current.
  static std::shared_ptr<const Recording> of(const Gpu& gpu, Queue& queue,
                                             const std::function<void()>& enqueue);

  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();  // Replays that are enqueued still finish.

  // Only enqueues. For one thread at a time, and the context must be current.
  void replay(const Queue& queue) const;

 private:
  explicit Recording(const Gpu& gpu) : gpu_(gpu) {}
  void capture(Queue& queue, const std::function<void()>& enqueue);

  const Gpu& gpu_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace stepdown::cuda
