// The default streams, events, and the order between streams.
//
// Work runs only when the host waits for it, or when other work that waits for it runs. So without
// a wait between two streams, the one that is synchronised first always runs first.

#include <algorithm>
#include <thread>

#include "tests/gpusim/driver/state.hpp"

using namespace gpusim;

namespace {

CUstream default_stream(CUcontext context, std::thread::id thread) {
  std::unique_ptr<CUstream_st>& stream = context->default_streams[thread];
  if (!stream) stream = std::make_unique<CUstream_st>();
  return stream.get();
}

CUstream legacy_stream(CUcontext context) { return default_stream(context, std::thread::id()); }

// Those that keep in step with the legacy stream.
std::vector<CUstream> blocking_streams(CUcontext context) {
  std::vector<CUstream> all = all_streams(context);
  std::erase_if(
      all, [&](CUstream each) { return !each->is_blocking || each == legacy_stream(context); });
  return all;
}

bool captures_blocking_stream(CUcontext context) {
  return std::ranges::any_of(blocking_streams(context),
                             [](CUstream each) { return each->capture.has_value(); });
}

Mark end_of(CUstream stream) { return {stream->id, stream->started + stream->pending.size()}; }

// A stream that has been destroyed has done all its work.
void add_wait(CUcontext context, CUstream stream, Mark mark) {
  stream->pending.emplace_back([context, mark] {
    for (CUstream other : all_streams(context)) {
      if (other->id == mark.stream) run_until(context, other, mark.count);
    }
    return context->sticky;
  });
}

// What the real driver does with a stream that no longer exists is undefined.
CUcontext owner_of(CUstream handle) {
  if (find_stream(context_stack().back(), handle) != nullptr) return context_stack().back();
  for (CUctx_st& context : state().devices) {
    if (context.streams.contains(handle)) return &context;
  }
  violation("a stream is used that doesn't exist");
}

}  // namespace

unsigned long long gpusim::new_stream_id() { return ++state().latest_stream_id; }

std::vector<CUstream> gpusim::all_streams(CUcontext context) {
  std::vector<CUstream> all;
  all.reserve(context->streams.size() + context->default_streams.size());
  for (const auto& [handle, stream] : context->streams) all.push_back(handle);
  for (const auto& [thread, stream] : context->default_streams) all.push_back(stream.get());
  return all;
}

CUstream gpusim::find_stream(CUcontext context, CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return legacy_stream(context);
  if (handle == CU_STREAM_PER_THREAD) return default_stream(context, std::this_thread::get_id());
  return context->streams.contains(handle) ? handle : nullptr;
}

CUresult gpusim::keep_step_with_legacy(CUcontext context, CUstream stream) {
  if (!stream->is_blocking) return CUDA_SUCCESS;
  CUstream legacy = legacy_stream(context);
  if (stream != legacy) {
    if (!legacy->pending.empty()) add_wait(context, stream, end_of(legacy));
    return CUDA_SUCCESS;
  }
  CUresult status = CUDA_SUCCESS;
  for (CUstream other : blocking_streams(context)) {
    if (other->capture) {
      other->capture->is_invalidated = true;
      status = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    if (!other->pending.empty()) add_wait(context, legacy, end_of(other));
  }
  return status;
}

GPUSIM_EXPORT CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  return call(__func__, Needs::kContext, [&] {
    CUcontext context = owner_of(hStream);
    CUstream stream = find_stream(context, hStream);
    if (stream == legacy_stream(context) && captures_blocking_stream(context))
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *captureStatus = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture) {
      *captureStatus = stream->capture->is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx) {
  return call(__func__, Needs::kContext, [&] {
    *pctx = owner_of(hStream);
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuStreamGetId(CUstream hStream, unsigned long long* streamId) {
  return call(__func__, Needs::kContext, [&] {
    *streamId = find_stream(owner_of(hStream), hStream)->id;
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuEventCreate(CUevent* phEvent, unsigned Flags) {
  return call(__func__, Needs::kContext, [&] {
    return Flags > 7 ? CUDA_ERROR_INVALID_VALUE : make(context_stack().back()->events, phEvent);
  });
}

GPUSIM_EXPORT CUresult cuEventDestroy_v2(CUevent hEvent) {
  return call(__func__, Needs::kContext, [&] {
    if (context_stack().back()->events.erase(hEvent) == 0)
      violation("an event is destroyed that doesn't exist");
    return CUDA_SUCCESS;
  });
}

// The event and the stream must be of one context.
GPUSIM_EXPORT CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return call(__func__, Needs::kContext, [&] {
    CUcontext context = owner_of(hStream);
    if (!context->events.contains(hEvent)) return CUDA_ERROR_INVALID_HANDLE;
    CUstream stream = find_stream(context, hStream);
    hEvent->is_captured = stream->capture.has_value();
    if (hEvent->is_captured) return CUDA_SUCCESS;
    if (const CUresult status = keep_step_with_legacy(context, stream)) return status;
    hEvent->mark = end_of(stream);
    return CUDA_SUCCESS;
  });
}

// It waits for what the event was last recorded after, whatever becomes of the event.
GPUSIM_EXPORT CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  return call(__func__, Needs::kContext, [&] {
    CUcontext context = owner_of(hStream);
    if (Flags != 0) return CUDA_ERROR_INVALID_VALUE;
    if (!context->events.contains(hEvent)) return CUDA_ERROR_INVALID_HANDLE;
    if (hEvent->is_captured) violation("waiting for this event would join another's capture");
    CUstream stream = find_stream(context, hStream);
    if (stream->capture) {
      stream->capture->is_invalidated = true;
      return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    if (const CUresult status = keep_step_with_legacy(context, stream)) return status;
    add_wait(context, stream, hEvent->mark);
    return CUDA_SUCCESS;
  });
}
