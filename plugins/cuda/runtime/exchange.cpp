#include "plugins/cuda/runtime/exchange.hpp"

#include <stepdown/plugin.hpp>

#include "plugins/cuda/runtime/attachment.hpp"
#include "plugins/cuda/runtime/gpu.hpp"

namespace stepdown::cuda {
namespace {

using plugin::detail::attempt;

constexpr std::int32_t kDlpackCuda = 2;  // kDLCUDA, as in the plugins' manifests.

const Attachment& attached(stepdown_attachment* attachment) {
  return *reinterpret_cast<const Attachment*>(attachment);
}

std::int32_t ordinal_of(const std::string& domain) {
  const Driver driver = loaded_driver();
  const std::vector<CUdevice> devices = driver.devices();
  for (std::size_t ordinal = 0; ordinal < devices.size(); ++ordinal) {
    if (domain_of(driver.describe(devices[ordinal])) == domain)
      return static_cast<std::int32_t>(ordinal);
  }
  throw plugin::Failure(STEPDOWN_UNSUPPORTED, plugin::unsupported(domain, "a CUDA GPU"));
}

}  // namespace

// An event may be destroyed while a stream is still to wait for it.
void Gpu::wait_for_stream(const Queue& queue, void* stream) const {
  const Current current(*this);
  CUevent event = nullptr;
  call(driver_.cuEventCreate, &event, unsigned{CU_EVENT_DISABLE_TIMING});
  const auto destroy = [this](CUevent made) { driver_.cuEventDestroy_v2(made); };
  const std::unique_ptr<CUevent_st, decltype(destroy)> owner(event, destroy);
  call(driver_.cuEventRecord, event, stream_of_host(stream));
  call(driver_.cuStreamWaitEvent, queue.stream, event, 0U);
}

constinit const stepdown_exchange kCudaExchange{
    .struct_size = sizeof(stepdown_exchange),
    .device_type = kDlpackCuda,
    .locate =
        [](const char* domain, std::int32_t* device_id, const stepdown_errors* errors) {
          return attempt(errors, [&] { *device_id = ordinal_of(domain); });
        },
    .attach =
        [](std::int32_t device_id, stepdown_attachment** attachment, const char** domain,
           const stepdown_errors* errors) {
          return attempt(errors, [&] {
            auto* made = new Attachment(device_id);
            *attachment = reinterpret_cast<stepdown_attachment*>(made);
            *domain = made->domain().c_str();
          });
        },
    .detach = [](stepdown_attachment* attachment) { delete &attached(attachment); },
    .check_stream =
        [](stepdown_attachment* attachment, void* stream, std::uint64_t* id,
           const stepdown_errors* errors) {
          return attempt(errors, [&] { *id = attached(attachment).check_stream(stream); });
        },
    .check_memory =
        [](stepdown_attachment* attachment, const void* address, std::uint64_t bytes,
           const stepdown_errors* errors) {
          return attempt(errors, [&] { attached(attachment).check_memory(address, bytes); });
        },
    .allocate =
        [](stepdown_attachment* attachment, std::uint64_t bytes, void** address,
           const stepdown_errors* errors) {
          return attempt(errors, [&] { *address = attached(attachment).allocate(bytes); });
        },
    .release = [](stepdown_attachment* attachment,
                  void* address) { attached(attachment).release(address); },
    .copy =
        [](stepdown_attachment* attachment, void* stream, stepdown_direction direction, void* to,
           const void* from, std::uint64_t bytes, const stepdown_errors* errors) {
          return attempt(errors,
                         [&] { attached(attachment).copy(stream, direction, to, from, bytes); });
        },
    .finish =
        [](stepdown_attachment* attachment, void* stream, const stepdown_errors* errors) {
          return attempt(errors, [&] { attached(attachment).finish(stream); });
        },
};

}  // namespace stepdown::cuda
