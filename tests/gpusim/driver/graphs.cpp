// Stream capture and CUDA graphs. A graph is the work that was enqueued, with the addresses that it
// had then.

#include "tests/gpusim/driver/state.hpp"

using namespace gpusim;

GPUSIM_EXPORT CUresult cuStreamBeginCapture_v2(CUstream hStream, CUstreamCaptureMode mode) {
  return call(__func__, Needs::kContext, [&] {
    if (!context_stack().back()->streams.contains(hStream)) return CUDA_ERROR_INVALID_HANDLE;
    if (hStream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
      violation("this mode of capture forbids calls that a host or a library may make");
    hStream->capture.emplace();
    return CUDA_SUCCESS;
  });
}

// The capture ends even if this fails.
GPUSIM_EXPORT CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  const std::lock_guard lock(state().mutex);
  const bool is_known =
      !context_stack().empty() && context_stack().back()->streams.contains(hStream);
  std::optional<Capture> capture = is_known ? std::exchange(hStream->capture, {}) : std::nullopt;
  *phGraph = nullptr;
  return call(__func__, Needs::kContext, [&] {
    if (!capture) return is_known ? CUDA_ERROR_ILLEGAL_STATE : CUDA_ERROR_INVALID_HANDLE;
    if (capture->is_invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    make(context_stack().back()->graphs, phGraph);
    (*phGraph)->nodes = std::move(capture->nodes);
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph,
                                                   unsigned long long flags) {
  return call(__func__, Needs::kContext, [&] {
    CUcontext context = context_stack().back();
    if (flags != 0 || !context->graphs.contains(hGraph)) return CUDA_ERROR_INVALID_VALUE;
    make(context->executables, phGraphExec);
    (*phGraphExec)->nodes = hGraph->nodes;
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return call(__func__, Needs::kContext, [&] {
    if (!context_stack().back()->executables.contains(hGraphExec))
      violation("a graph is launched that doesn't exist");
    for (const Work& node : hGraphExec->nodes) {
      if (const CUresult status = enqueue(hStream, node)) return status;
    }
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuGraphDestroy(CUgraph hGraph) {
  return call(__func__, Needs::kContext, [&] {
    if (context_stack().back()->graphs.erase(hGraph) == 0)
      violation("a graph is destroyed that doesn't exist");
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  return call(__func__, Needs::kContext, [&] {
    if (context_stack().back()->executables.erase(hGraphExec) == 0)
      violation("an executable graph is destroyed that doesn't exist");
    return CUDA_SUCCESS;
  });
}
