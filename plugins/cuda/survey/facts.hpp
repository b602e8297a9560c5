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

struct Machine {
  std::vector<Card> cards{};
  std::string module{};  // The version of the kernel module; empty if it isn't loaded.
  bool container = false;
  bool nouveau = false;
  bool secure_boot = false;
  bool unified_memory = false;           // Its device node is there.
  bool management = false;               // NVML is installed.
  std::string denied{};                  // A device node that we may not open.
  std::optional<std::string> visible{};  // CUDA_VISIBLE_DEVICES
};

struct DriverFacts {
  std::string path{};     // Empty if there is none.
  std::string folder{};   // In which it was found, before links were followed.
  std::string version{};  // "535.104.05", if its file tells.
  std::string load_error{};
  int cuda = 0;
  int status = 0;  // Of cuInit.
};

struct GpuFacts {
  std::string name{};
  std::string bus{};
  std::string identity{};  // The same in every process.
  int capability = 0;
  std::uint64_t memory = 0;
};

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

inline constexpr const char* kCublas = "cuBLAS";
inline constexpr const char* kCudnn = "cuDNN";

std::string cuda_text(int version);
std::string capability_text(int capability);
std::string size_text(std::uint64_t bytes);

// "install it" to "Install it.", and back.
std::string sentence(std::string phrase);
std::string phrase(std::string sentence);

}  // namespace stepdown::cuda
