#include "plugins/cuda/runtime/gpu.hpp"

#include <fmt/format.h>

#include <bit>
#include <thread>

#include "plugins/cuda/runtime/errors.hpp"

namespace stepdown::cuda {
namespace {

#define STEPDOWN_KERNEL_NAME(name, parameters, body) #name,
constexpr const char* kKernelNames[] = {STEPDOWN_KERNELS(STEPDOWN_KERNEL_NAME)};

CUdeviceptr on_device(std::byte* address) { return std::bit_cast<CUdeviceptr>(address); }

Driver load_driver(const std::string& path) {
  try {
    return Driver(path);
  } catch (const system::LoadError& error) {
    throw plugin::Failure(STEPDOWN_FAILED,
                          {.code = "library.unloadable",
                           .message = "NVIDIA's driver doesn't load in this process.",
                           .found = error.what(),
                           .remedy = "Use `isolate`, or reinstall the driver."});
  }
}

}  // namespace

const char* name_of(Kernel kernel) { return kKernelNames[static_cast<std::size_t>(kernel)]; }

Gpu::Current::Current(const Gpu& gpu, std::nothrow_t /*unused*/) noexcept
    : gpu_(gpu), status_(gpu.driver_.cuCtxPushCurrent_v2(gpu.context_)) {}

Gpu::Current::Current(const Gpu& gpu) : Current(gpu, std::nothrow) {
  if (!*this) gpu.fail(status_, "cuCtxPushCurrent_v2");
}

Gpu::Current::~Current() {
  if (CUcontext ours = nullptr; *this) gpu_.driver_.cuCtxPopCurrent_v2(&ours);
}

Gpu::Gpu(const Token& token) : driver_path_(token.driver), driver_(load_driver(token.driver)) {
  call(driver_.cuInit, 0U);
  find_device(token.identity);
  retain_context();
  try {
    load_kernels();
  } catch (...) {
    close();
    throw;
  }
}

Gpu::~Gpu() { close(); }

void Gpu::close() noexcept {
  if (const Current current(*this, std::nothrow); current && module_ != nullptr) {
    driver_.cuModuleUnload(module_);
  }
  driver_.cuDevicePrimaryCtxRelease_v2(device_);
}

// Not by number: a host that changes CUDA_VISIBLE_DEVICES after CUDA has started counts otherwise.
void Gpu::find_device(const std::string& identity) {
  for (const CUdevice device : driver_.devices()) {
    device_ = device;
    facts_ = driver_.describe(device);
    if (facts_.identity == identity) return;
  }
  throw plugin::Failure(
      STEPDOWN_FAILED,
      {.code = "device.hidden",
       .message = "The GPU that was probed is not among those that this process sees.",
       .required = "GPU " + identity,
       .remedy = "Set CUDA_VISIBLE_DEVICES before anything starts CUDA. `rtinfo --refresh` probes "
                 "again."});
}

// In exclusive mode, another process's probe may hold the GPU for a moment.
void Gpu::retain_context() {
  CUresult status = driver_.cuDevicePrimaryCtxRetain(&context_, device_);
  for (int tries = 0; status == CUDA_ERROR_DEVICE_UNAVAILABLE && tries < 10; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    status = driver_.cuDevicePrimaryCtxRetain(&context_, device_);
  }
  if (status == CUDA_SUCCESS) return;
  context_ = nullptr;
  // The status for this is CUDA_ERROR_UNKNOWN, which would be taken for a lost GPU.
  int mode = CU_COMPUTEMODE_DEFAULT;
  driver_.cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device_);
  if (mode == CU_COMPUTEMODE_PROHIBITED) {
    throw plugin::Failure(STEPDOWN_FAILED,
                          {.code = "device.no_permission",
                           .message = "This GPU is set to allow no computing.",
                           .found = "compute mode Prohibited",
                           .required = "another compute mode",
                           .remedy = "As an administrator, run `nvidia-smi -c DEFAULT`."});
  }
  fail(status, driver_.cuDevicePrimaryCtxRetain.name());
}

void Gpu::load_kernels() {
  const Current current(*this);
  CUmodule loaded = nullptr;
  call(driver_.cuModuleLoadData, &loaded, kernel_image());
  module_ = loaded;
  for (std::size_t i = 0; i < functions_.size(); ++i) {
    call(driver_.cuModuleGetFunction, &functions_[i], module_, kKernelNames[i]);
  }
}

void Gpu::fail(CUresult status, const std::string& call, std::uint64_t wanted) const {
  DriverError error{status, fmt::format("{} gave {}", call, static_cast<int>(status)), facts_,
                    this_build()};
  const char* name = nullptr;
  if (driver_.cuGetErrorName(status, &name) == CUDA_SUCCESS && name != nullptr) {
    error.text += fmt::format(" ({})", name);
  }
  driver_.cuDriverGetVersion(&error.driver_cuda);
  error.wanted = wanted;
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    const bool known =
        context_ != nullptr && driver_.cuMemGetInfo_v2(&free, &total) == CUDA_SUCCESS;
    error.free = known ? free : free_memory(driver_path_, facts_.bus);
  }
  throw failure_for(error);
}

void Gpu::blame_the_device(const std::string& what, bool lacked_memory) const {
  std::size_t free = 0;
  std::size_t total = 0;
  const CUresult status = driver_.cuMemGetInfo_v2(&free, &total);
  if (is_sticky(status)) fail(status, what + ", then cuMemGetInfo_v2");
  if (lacked_memory || (status == CUDA_SUCCESS && free < starting_memory(facts_) / 2)) {
    throw failure_for(
        {.status = CUDA_ERROR_OUT_OF_MEMORY, .text = what, .gpu = facts_, .free = free});
  }
}

Address Gpu::allocate(std::uint64_t bytes) const {
  const Current current(*this);
  CUdeviceptr address = 0;
  const CUresult status = driver_.cuMemAlloc_v2(&address, std::max<std::uint64_t>(bytes, 1));
  if (status != CUDA_SUCCESS) fail(status, driver_.cuMemAlloc_v2.name(), bytes);
  return std::bit_cast<Address>(address);
}

void Gpu::release(Address address) const noexcept {
  if (const Current current(*this, std::nothrow); current) driver_.cuMemFree_v2(on_device(address));
}

Queue* Gpu::create_queue() const {
  const Current current(*this);
  const auto destroy = [this](Queue* made) { destroy_queue(made); };
  std::unique_ptr<Queue, decltype(destroy)> queue(new Queue(), destroy);
  CUstream stream = nullptr;
  // Never held up by what the host does on the default stream.
  call(driver_.cuStreamCreate, &stream, unsigned{CU_STREAM_NON_BLOCKING});
  queue->stream = stream;
  void* fault = nullptr;
  call(driver_.cuMemHostAlloc, &fault, sizeof(Fault), unsigned{CU_MEMHOSTALLOC_DEVICEMAP});
  queue->fault = new (fault) Fault();
  CUdeviceptr mapped = 0;
  call(driver_.cuMemHostGetDevicePointer_v2, &mapped, fault, 0U);
  queue->fault_on_device = std::bit_cast<Fault*>(mapped);
  return queue.release();
}

void Gpu::destroy_queue(Queue* queue) const noexcept {
  if (const Current current(*this, std::nothrow); current) {
    if (queue->stream != nullptr) driver_.cuStreamDestroy_v2(queue->stream);
    if (queue->fault != nullptr) driver_.cuMemFreeHost(queue->fault);
  }
  delete queue;
}

void Gpu::copy(const Queue& queue, stepdown_direction direction, std::byte* to, std::byte* from,
               std::uint64_t bytes) const {
  const Current current(*this);
  if (direction == STEPDOWN_HOST_TO_DEVICE) {
    call(driver_.cuMemcpyHtoDAsync_v2, on_device(to), from, bytes, queue.stream);
  } else if (direction == STEPDOWN_DEVICE_TO_HOST) {
    call(driver_.cuMemcpyDtoHAsync_v2, to, on_device(from), bytes, queue.stream);
  } else {
    call(driver_.cuMemcpyDtoDAsync_v2, on_device(to), on_device(from), bytes, queue.stream);
  }
}

void Gpu::wait(const Queue& queue) const {
  const Current current(*this);
  const CUresult status = driver_.cuStreamSynchronize(queue.stream);
  // Unless the context is dead, a call that failed may have left work that uses the caller's
  // memory.
  if (status != CUDA_SUCCESS && !is_sticky(status)) driver_.cuStreamSynchronize(queue.stream);
  if (status != CUDA_SUCCESS) fail(status, driver_.cuStreamSynchronize.name());
  const Fault fault = std::exchange(*queue.fault, {});
  if (fault.size != 0) throw plugin::index_out_of_range(fault.index, fault.size, fault.node);
}

void Gpu::launch(const Queue& queue, Kernel kernel, Index threads, void* parameters) const {
  constexpr Index kMostBlocks = 1 << 20;
  const auto blocks =
      static_cast<unsigned>(std::min((threads + kThreads - 1) / kThreads, kMostBlocks));
  call(driver_.cuLaunchKernel, functions_[static_cast<std::size_t>(kernel)], blocks, 1U, 1U,
       unsigned{kThreads}, 1U, 1U, 0U, queue.stream, &parameters, nullptr);
}

}  // namespace stepdown::cuda
