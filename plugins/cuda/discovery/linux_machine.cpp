// system.hpp on Linux: the hardware, and where things are installed.

#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/text_reader.hpp"
#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda::system {
namespace {

#if defined(__aarch64__)
constexpr const char* kMultiarch = "/usr/lib/aarch64-linux-gnu";
constexpr const char* kTarget = "targets/sbsa-linux/lib";
#else
constexpr const char* kMultiarch = "/usr/lib/x86_64-linux-gnu";
constexpr const char* kTarget = "targets/x86_64-linux/lib";
#endif

constexpr const char* kUnknownVersion = "of unknown version";

std::string contents_of(const Path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

int number_in(const Path& file) {
  return static_cast<int>(std::strtol(contents_of(file).c_str(), nullptr, 16));
}

// "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 ..."
std::string module_version(const std::string& text) {
  std::istringstream words = text_reader(text.substr(0, text.find('\n')));
  for (std::string word; words >> word;) {
    if (word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return kUnknownVersion;
}

// The errno of opening it, or 0.
int error_opening(const Path& node) {
  const int descriptor = ::open(node.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return errno;
  ::close(descriptor);
  return 0;
}

// The node's group, if joining that would let us in.
std::string group_to_join(const Path& node) {
  struct stat status {};
  constexpr mode_t kGroupMayUse = S_IRGRP | S_IWGRP;
  if (::stat(node.c_str(), &status) != 0 || (status.st_mode & kGroupMayUse) != kGroupMayUse)
    return "";
  const bool open_to_all = (status.st_mode & S_IWOTH) != 0;
  if (open_to_all || status.st_gid == ::getegid() || ::group_member(status.st_gid) != 0) return "";
  group entry{};
  group* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getgrgid_r(status.st_gid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->gr_name : std::to_string(status.st_gid);
}

std::optional<Denial> denial_of(const Path& node) {
  const int error = error_opening(node);
  if (error == EPERM) return Denial{.node = node, .by_cgroup = true};
  if (error == EACCES) return Denial{.node = node, .group = group_to_join(node)};
  return std::nullopt;
}

}  // namespace

Path own_file() {
  Dl_info info{};
  ::dladdr(reinterpret_cast<void*>(own_file), &info);
  return info.dli_fname != nullptr ? info.dli_fname : "";
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = ::secure_getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

AddressSpace address_space() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_AS, &limit);
  const bool has_asan = ::dlsym(RTLD_DEFAULT, "__asan_init") != nullptr;
  const bool gap_is_open =
      variable("ASAN_OPTIONS").value_or("").find("protect_shadow_gap=0") != std::string::npos;
  return {.limited = limit.rlim_cur != RLIM_INFINITY,
          .protected_by_asan = has_asan && !gap_is_open};
}

std::string Observer::text(const Path& file) const { return exists(file) ? contents_of(file) : ""; }

Machine Observer::machine() const {
  Machine machine;
  for (const Path& device : children("/sys/bus/pci/devices", "")) {
    const bool displays = number_in(device / "class") >> 16 == 3;
    if (displays && number_in(device / "vendor") == 0x10de) {
      machine.cards.push_back({device.filename(), number_in(device / "device")});
    }
  }
  std::reverse(machine.cards.begin(), machine.cards.end());
  if (const std::string loaded = text("/proc/driver/nvidia/version"); !loaded.empty()) {
    machine.module = module_version(loaded);
  } else if (exists("/dev/nvidiactl") && error_opening("/dev/nvidiactl") == 0) {
    machine.module = kUnknownVersion;  // A sandbox may show no /proc/driver.
  }
  machine.wsl = exists("/dev/dxg");
  machine.wsl_driver = machine.wsl && exists(Path(kWslFolder) / kDriverName);
  machine.address_space = address_space();
  machine.container = exists("/.dockerenv") || exists("/run/.containerenv") ||
                      variable("KUBERNETES_SERVICE_HOST") || variable("APPTAINER_CONTAINER");
  if (machine.cards.empty() && machine.module.empty()) return machine;

  machine.nouveau = exists("/sys/module/nouveau");
  machine.unified_memory = exists("/dev/nvidia-uvm");
  // Four bytes of attributes, then the value.
  machine.secure_boot =
      text("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
          .ends_with('\1');
  std::vector<Path> gpus;
  for (int i = 0; exists("/dev/nvidia" + std::to_string(i)); ++i) {
    gpus.emplace_back("/dev/nvidia" + std::to_string(i));
  }
  if (exists("/dev/nvidiactl")) machine.denied = denial_of("/dev/nvidiactl");
  if (!machine.denied && !gpus.empty() && std::all_of(gpus.begin(), gpus.end(), denial_of))
    machine.denied = denial_of(gpus[0]);
  // A scheduler gives each job other GPUs through its cgroup, under the same numbers.
  probe_.consulted(STEPDOWN_SOURCE_PATH, "/proc/self/cgroup", "");
  return machine;
}

// glibc's format: a header of 48 bytes with the count at 20, then entries of 24 bytes with the
// offset of the path at 8. An older table may come first.
std::vector<Path> Observer::loader_cache_folders(const std::string& prefix) const {
  const std::string file = text("/etc/ld.so.cache");
  const std::string cache = file.substr(std::min(file.find("glibc-ld.so.cache1.1"), file.size()));
  const auto number = [&](std::size_t at) {
    std::uint32_t value = 0;
    if (at + sizeof value <= cache.size()) std::memcpy(&value, &cache[at], sizeof value);
    return std::size_t{value};
  };
  std::vector<Path> folders;
  for (std::size_t i = 0; i < std::min(number(20), cache.size() / 24); ++i) {
    const Path path = cache.c_str() + std::min(number(48 + 24 * i + 8), cache.size());
    if (path.filename().string().starts_with(prefix)) folders.push_back(path.parent_path());
  }
  return folders;
}

std::vector<Path> Observer::driver_folders() const {
  std::vector<Path> folders;
  // Under WSL no other can work, though a Linux package often puts one in front of it.
  if (exists("/dev/dxg")) folders.emplace_back(kWslFolder);
  append(folders, listed_in("LD_LIBRARY_PATH"));
  append(folders, loader_cache_folders(kDriverName));
  append(folders, {kMultiarch, "/usr/lib64", "/usr/lib", kWslFolder, "/usr/local/nvidia/lib64",
                   "/run/opengl-driver/lib"});
  return folders;
}

std::vector<Path> Observer::python_folders() const {
  std::vector<Path> folders = listed_in("PYTHONPATH");
  for (Path above = own_file(); above.has_relative_path(); above = above.parent_path()) {
    if (above.filename().string().ends_with("-packages")) folders.push_back(above);
  }
  std::vector<Path> prefixes = listed_in("VIRTUAL_ENV");
  append(prefixes, listed_in("CONDA_PREFIX"));
  for (const Path& programs : listed_in("PATH")) {
    std::error_code ignored;
    if (!std::filesystem::exists(programs / "python3", ignored)) continue;
    prefixes.push_back((programs / "..").lexically_normal());
    break;
  }
  for (const Path& home : listed_in("HOME")) prefixes.push_back(home / ".local");
  prefixes.emplace_back("/usr/local");
  for (const Path& prefix : prefixes) {
    for (const Path& python : children(prefix / "lib", "python3")) {
      append(folders, children(python, "site-packages"));
      append(folders, children(python, "dist-packages"));
    }
  }
  return folders;
}

std::vector<Path> Observer::library_folders() const {
  std::vector<Path> folders = listed_in("LD_LIBRARY_PATH");
  const auto add_prefixes = [&](const std::vector<Path>& prefixes) {
    for (const Path& prefix : prefixes) {
      append(folders, {prefix / "lib64", prefix / "lib", prefix / kTarget});
    }
  };
  for (const Path& packages : python_folders()) {
    if (!exists(packages / "nvidia")) continue;
    for (const char* name : {"nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/cudnn/lib"}) {
      folders.push_back(packages / name);
    }
  }
  for (const char* name : {"CONDA_PREFIX", "CUDNN_PATH", "CUDA_HOME", "CUDA_PATH"}) {
    add_prefixes(listed_in(name));
  }
  append(folders, loader_cache_folders("libcublas.so"));
  append(folders, loader_cache_folders("libcudnn.so"));
  append(folders, {kMultiarch, "/usr/lib64", "/usr/lib"});
  for (const char* parent : {"/usr/local", "/opt"}) {
    add_prefixes(children(parent, "cuda"));
    add_prefixes(children(parent, "cudnn"));
  }
  std::erase_if(folders, [](const Path& folder) { return folder.filename() == "stubs"; });
  return folders;
}

}  // namespace stepdown::cuda::system
