#include "plugins/cuda/runtime/recording.hpp"

namespace stepdown::cuda {

std::shared_ptr<const Recording> Recording::of(const Gpu& gpu, Queue& queue,
                                               const std::function<void()>& enqueue) {
  std::shared_ptr<Recording> recording(new Recording(gpu));
  recording->capture(queue, enqueue);
  return recording;
}

void Recording::capture(Queue& queue, const std::function<void()>& enqueue) {
  const Driver& driver = gpu_.driver_;
  // The other modes would forbid calls to this thread or the host's, such as allocating memory.
  gpu_.call(driver.cuStreamBeginCapture_v2, queue.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  queue.is_recording = true;
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  // Also after a failure, or the stream could never be used again.
  queue.is_recording = false;
  CUgraph graph = nullptr;
  const CUresult ended = driver.cuStreamEndCapture(queue.stream, &graph);
  const auto destroy = [&](CUgraph made) { driver.cuGraphDestroy(made); };
  const std::unique_ptr<CUgraph_st, decltype(destroy)> owned(graph, destroy);
  if (failure) std::rethrow_exception(failure);
  if (ended != CUDA_SUCCESS) gpu_.fail(ended, driver.cuStreamEndCapture.name());

  CUgraphExec executable = nullptr;
  gpu_.call(driver.cuGraphInstantiateWithFlags, &executable, graph, 0ULL);
  executable_ = executable;
}

Recording::~Recording() {
  if (const Gpu::Current current(gpu_, std::nothrow); current && executable_ != nullptr)
    gpu_.driver_.cuGraphExecDestroy(executable_);
}

void Recording::replay(const Queue& queue) const {
  gpu_.call(gpu_.driver_.cuGraphLaunch, executable_, queue.stream);
}

}  // namespace stepdown::cuda
