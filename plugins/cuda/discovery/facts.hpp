// What a probe observes. diagnosis.hpp turns it into reasons.
//
// A CUDA version is 12090 for 12.9, and a compute capability 61 for 6.1.
#pragma once

#include <optional>

#include <stepdown/types.hpp>

namespace stepdown::cuda {

// An NVIDIA display device on the PCI bus, whether or not a driver knows it.
struct Card {
  std::string bus;
  int id = 0;
};

// A device node that this process may not open.
struct Denial {
  std::string node{};
  bool by_cgroup = false;  // EPERM, where the node's own permissions give EACCES.
  std::string group{};     // One that may open it and that we aren't in, if there is such.
};

// What can keep the driver from reserving the terabytes of addresses that it wants.
struct AddressSpace {
  bool limited = false;            // By `ulimit -v`.
  bool protected_by_asan = false;  // AddressSanitizer is loaded, and guards its shadow gap.
};

struct Machine {
  std::vector<Card> cards{};
  std::string module{};  // The version of the kernel module; empty if it isn't loaded.
  bool container = false;
  bool nouveau = false;
  bool secure_boot = false;
  bool unified_memory = false;  // Its device node is there.
  bool management = false;      // NVML is installed.
  bool undivided_mig = false;   // A GPU is in MIG mode, and shows no instance.
  bool wsl = false;             // Windows lends this Linux its GPUs, which are then on no PCI bus.
  bool wsl_driver = false;      // It lends NVIDIA's driver too, in kWslFolder.
  std::optional<Denial> denied{};
  AddressSpace address_space{};
  std::optional<std::string> visible{};  // CUDA_VISIBLE_DEVICES
};

struct DriverFacts {
  std::string path{};     // Empty if there is none.
  std::string folder{};   // In which it was found, before links were followed.
  std::string version{};  // "535.104.05", if its file tells.
  std::string load_error{};
  int cuda = 0;
  int status = 0;  // Of cuInit.
  std::string status_text{};
};

struct GpuFacts {
  std::string name{};
  std::string bus{};
  std::string identity{};  // The same in every process.
  int capability = 0;
  std::uint64_t memory = 0;
};

// Not every card whose generation has them does.
bool has_tensor_cores(const GpuFacts& gpu);

// About what a context, cuBLAS and cuDNN take before any model does. A context grows with the
// number of multiprocessors, for which the memory stands in. It is not measured: every worker must
// get the same figure, whatever else is on the GPU.
inline std::uint64_t starting_memory(const GpuFacts& gpu) {
  return std::uint64_t{gpu.memory > std::uint64_t{20} << 30 ? 700U : 400U} << 20;
}

// One installation of cuBLAS or cuDNN.
struct Copy {
  std::string name{};
  int major = 0;                     // From its file's name.
  std::vector<std::string> files{};  // In the order of loading; the library itself is the last.
  bool hosts = false;                // The host has loaded it.
  std::array<int, 3> version{};      // Zeros until it is known.
  int cuda = 0;                      // What it was built for; 0 until that is known.
  int newest_capability = 0;         // That it has code for, if it tells.
  std::optional<Reason> defect{};

  [[nodiscard]] std::string version_text() const;
  [[nodiscard]] std::string folder() const;
};

// The kernels in this plugin.
struct Build {
  int cuda = 0;
  int oldest = 0;  // Compute capabilities. Newer ones compile the kernels' PTX.
  int newest = 0;
};
Build this_build();

struct Software {
  DriverFacts driver{};
  Build build{};
  bool needs_cudnn = false;
  bool windows = false;
  std::vector<Copy> copies{};  // The preferred first.
  std::vector<std::string> searched{};
};

inline constexpr const char* kWslFolder = "/usr/lib/wsl/lib";
// They forbid or force the compiling of PTX.
inline constexpr const char* kJitVariables[] = {"CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT",
                                                "CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"};

inline constexpr const char* kCublas = "cuBLAS";
inline constexpr const char* kCudnn = "cuDNN";

// "cublasCreate_v2 gave 1 (CUBLAS_STATUS_NOT_INITIALIZED)". The name may be null.
std::string status_text(const std::string& call, int status, const char* name);
std::string cuda_text(int version);
std::string capability_text(int capability);
std::string size_text(std::uint64_t bytes);

// "install it" to "Install it.", and back.
std::string sentence(std::string phrase);
std::string phrase(std::string sentence);

}  // namespace stepdown::cuda
