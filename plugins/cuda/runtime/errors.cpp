#include "plugins/cuda/runtime/errors.hpp"

#include <cuda.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda {
namespace {

using plugin::Failure;

Failure lost(const DriverError& error) {
  Reason reason{.code = "device.lost",
                .message = "The GPU's context met a fatal error.",
                .found = error.text,
                .required = "a working GPU",
                .remedy =
                    "Only a new process gets the GPU back, such as the worker that `isolate` "
                    "starts. If it recurs, look for Xid errors in `dmesg`, and report it."};
  if (error.status == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    reason.message = "Something else in this process has reset the GPU's context.";
    reason.remedy = "Open a new session. Close sessions before calling cudaDeviceReset.";
  } else if (error.status == CUDA_ERROR_ECC_UNCORRECTABLE) {
    reason.message = "The GPU's memory has an error that ECC can't correct.";
    reason.remedy =
        "Reset the GPU (`nvidia-smi --gpu-reset`) or reboot; replace it if that recurs.";
  } else if (error.status == CUDA_ERROR_LAUNCH_TIMEOUT) {
    reason.message = "The display's watchdog stopped work on the GPU.";
    reason.remedy =
        "Restart the process, with a smaller batch or on a GPU that drives no display. "
        "Reset the GPU if it stays.";
  } else if (error.status == CUDA_ERROR_UNKNOWN) {
    reason.message = "The GPU has likely fallen off the bus.";
    reason.remedy =
        "Reset it or reboot. Xid errors in `dmesg` tell more; check its power and cooling.";
  }
  return {STEPDOWN_DEVICE_LOST, std::move(reason)};
}

Failure out_of_memory(const DriverError& error) {
  const std::string total = size_text(error.gpu.memory);
  return {
      STEPDOWN_OUT_OF_MEMORY,
      {.code = "device.out_of_memory",
       .message = "The GPU has too little free memory.",
       .found = fmt::format("{}; {}",
                            error.free ? fmt::format("{} of {} free", size_text(*error.free), total)
                                       : total + " in all",
                            error.text),
       .required = error.wanted != 0 ? size_text(error.wanted) + " more"
                                     : fmt::format("about {} to start, and the model's own",
                                                   size_text(starting_memory(error.gpu))),
       .remedy =
           fmt::format("End other work on it (`nvidia-smi` lists it){}, or choose another GPU.",
                       error.wanted != 0 ? ", use a smaller batch" : "")}};
}

Reason no_kernels(const DriverError& error) {
  const std::string found =
      fmt::format("{}; kernels built with {}; {}", capability_text(error.gpu.capability),
                  cuda_text(error.build.cuda), error.text);
  if (error.status != CUDA_ERROR_NO_BINARY_FOR_GPU) {
    return {.code = "driver.too_old",
            .message = "NVIDIA's driver is too old to compile this build's kernels for this GPU.",
            .found = fmt::format("driver for {}; {}", cuda_text(error.driver_cuda), found),
            .required = fmt::format("a driver for {} or newer", cuda_text(error.build.cuda)),
            .remedy = "Upgrade NVIDIA's driver."};
  }
  const bool newer = error.gpu.capability > error.build.newest;
  return {.code = newer ? "device.too_new" : "device.too_old",
          .message = newer ? "This GPU is newer than this build."
                           : "This build has no kernels for this GPU.",
          .found = found,
          .required = "kernels and libraries for " + capability_text(error.gpu.capability),
          .remedy = newer
                        ? "Upgrade the CUDA toolkit and its libraries, and build Stepdown with it."
                        : "Use a Stepdown built for every architecture, with CUDA 12.9."};
}

// With code for the GPU in the build, PTX is compiled only because a variable forces that.
Reason jit_disabled(const DriverError& error) {
  std::vector<std::string> set;
  for (const char* name : kJitVariables) {
    if (system::variable(name)) set.emplace_back(name);
  }
  return {.code = "driver.jit_disabled",
          .message = "The driver must compile kernels for this GPU, and is told not to.",
          .found = fmt::format("{}; {}", capability_text(error.gpu.capability), error.text),
          .required = "leave to compile PTX, or a Stepdown built for this GPU",
          .remedy = set.empty() ? "Use a Stepdown built with a CUDA that knows this GPU."
                                : fmt::format("Unset {}.", fmt::join(set, " and "))};
}

Reason refusal(const DriverError& error) {
  switch (error.status) {
    case CUDA_ERROR_NOT_INITIALIZED:
      return {
          .code = "process.forked",
          .message = "This process was likely forked from one that had started CUDA.",
          .found = error.text,
          .required = "a process that starts CUDA itself",
          .remedy = "Spawn workers instead of forking them, or fork before anything uses the GPU."};
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return {.code = "device.busy",
              .message = "The GPU is likely in exclusive mode, and held by another process.",
              .found = error.text,
              .required = "a free GPU, or one that can be shared",
              .remedy =
                  "Wait for it, or allow sharing with `nvidia-smi -c DEFAULT`. If the host itself "
                  "holds it, set STEPDOWN_PROBE_IN_HOST=on."};
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION: return no_kernels(error);
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
      return {.code = "library.incomplete",
              .message = "This GPU needs the driver's PTX compiler, which is missing.",
              .found = error.text,
              .required = "libnvidia-ptxjitcompiler",
              .remedy = "Install that part of NVIDIA's driver."};
    case CUDA_ERROR_JIT_COMPILATION_DISABLED: return jit_disabled(error);
    default:
      return {.code = "driver.failed",
              .message = "NVIDIA's driver failed.",
              .found = error.text,
              .remedy =
                  "If `nvidia-smi` or `dmesg` shows an error too, reboot or reinstall the "
                  "driver. If not, report this with the output of `rtinfo --verbose`."};
  }
}

}  // namespace

bool is_fatal(int status) {
  // By number: the headers of CUDA 12.0 lack some.
  for (const int fatal : {214, 220, 226, 700, 702, 709, 710, 721, 810, 911, 999}) {
    if (status == fatal) return true;
  }
  return status >= 714 && status <= 719;
}

void fail_architecture(const std::string& library, const GpuFacts& gpu, const std::string& what) {
  const bool newer = gpu.capability >= 100;
  throw Failure(STEPDOWN_FAILED,
                {.code = newer ? "device.too_new" : "device.too_old",
                 .message = fmt::format("This {} has no code for this GPU.", library),
                 .found = fmt::format("{}; {}", capability_text(gpu.capability), what),
                 .required = fmt::format("a {} that supports it", library),
                 .remedy = newer ? fmt::format("Upgrade {}.", library)
                                 : fmt::format("Install an older {}, for CUDA 12.", library)});
}

Failure failure_for(const DriverError& error) {
  if (is_fatal(error.status)) return lost(error);
  if (error.status == CUDA_ERROR_OUT_OF_MEMORY) return out_of_memory(error);
  const bool forked = error.status == CUDA_ERROR_NOT_INITIALIZED;
  return {forked ? STEPDOWN_DEVICE_LOST : STEPDOWN_FAILED, refusal(error)};
}

}  // namespace stepdown::cuda
