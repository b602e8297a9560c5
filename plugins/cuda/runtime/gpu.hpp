// One open GPU: its primary context, our kernels, its memory and its streams.
#pragma once

#include "plugins/cuda/kernels/parameters.hpp"
#include "plugins/cuda/survey/driver.hpp"
#include "plugins/cuda/survey/survey.hpp"

namespace stepdown::cuda {

// An address on the device, which the host must not read.
using Address = std::byte*;

#define STEPDOWN_KERNEL_ID(name, parameters, body) name,
enum class Kernel { STEPDOWN_KERNELS(STEPDOWN_KERNEL_ID) kCount };
#undef STEPDOWN_KERNEL_ID

const char* name_of(Kernel kernel);

// Either plugin may be handed a queue that the other made.
struct Queue {
  CUstream stream = nullptr;
  Fault* fault = nullptr;
  Fault* fault_on_device = nullptr;  // The same memory.
};

// Failures throw plugin::Failure. Every member leaves the thread's current context as it was.
class Gpu {
 public:
  explicit Gpu(const Token& token);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Makes the GPU's context current for as long as it lives.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Gpu& gpu, std::nothrow_t) noexcept;  // Ask it whether it worked.
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

    explicit operator bool() const { return status_ == CUDA_SUCCESS; }

   private:
    const Gpu& gpu_;
    CUresult status_;
  };

  [[nodiscard]] const GpuFacts& facts() const { return facts_; }

  [[nodiscard]] Address allocate(std::uint64_t bytes) const;
  void release(Address address) const noexcept;
  [[nodiscard]] Queue* create_queue() const;
  void destroy_queue(Queue* queue) const noexcept;
  void copy(const Queue& queue, stepdown_direction direction, std::byte* to, std::byte* from,
            std::uint64_t bytes) const;
  void wait(const Queue& queue) const;

  // The context must be current. The grid covers `threads`, or else strides over them.
  void launch(const Queue& queue, Kernel kernel, Index threads, void* parameters) const;

  // For a library that failed vaguely: throws if the device is lost or all but full, or if the
  // library says that it lacked memory.
  void blame_the_device(const std::string& what, bool lacked_memory) const;

 private:
  template <class Function, class... Arguments>
  void call(const Function& function, Arguments... arguments) const {
    if (const CUresult status = function(arguments...); status != CUDA_SUCCESS) {
      fail(status, function.name());
    }
  }
  [[noreturn]] void fail(CUresult status, const std::string& call, std::uint64_t wanted = 0) const;

  void find_device(const std::string& identity);
  void retain_context();
  void load_kernels();
  void close() noexcept;

  std::string driver_path_;
  Driver driver_;
  GpuFacts facts_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  std::array<CUfunction, static_cast<std::size_t>(Kernel::kCount)> functions_{};
};

// The fatbin of kernels/kernels.cu.
const void* kernel_image();

}  // namespace stepdown::cuda
