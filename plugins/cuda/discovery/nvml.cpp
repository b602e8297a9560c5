#include "plugins/cuda/discovery/nvml.hpp"

namespace stepdown::cuda {

Nvml::Nvml(const std::string& driver_path) {
  try {
    library_ =
        system::load(system::path_from_utf8(driver_path).replace_filename(system::kManagementName));
  } catch (const system::LoadError&) {
    return;
  }
  if (!call("nvmlInit_v2")) library_ = nullptr;
}

Nvml::~Nvml() { call("nvmlShutdown"); }

std::optional<std::uint64_t> Nvml::free_memory(const std::string& bus) const {
  struct Memory {
    unsigned long long total, free, used;
  } memory{};
  Handle gpu = nullptr;
  if (!call("nvmlDeviceGetHandleByPciBusId_v2", bus.c_str(), &gpu)) return std::nullopt;
  if (!call("nvmlDeviceGetMemoryInfo", gpu, &memory)) return std::nullopt;
  return memory.free;
}

bool Nvml::has_undivided_mig_gpu() const {
  unsigned count = 0;
  call("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    Handle gpu = nullptr;
    unsigned mode = 0;
    unsigned pending_mode = 0;
    if (!call("nvmlDeviceGetHandleByIndex_v2", index, &gpu)) continue;
    if (!call("nvmlDeviceGetMigMode", gpu, &mode, &pending_mode)) continue;
    if (mode != 0 && !has_instance(gpu)) return true;
  }
  return false;
}

bool Nvml::has_instance(Handle gpu) const {
  unsigned slots = 0;
  call("nvmlDeviceGetMaxMigDeviceCount", gpu, &slots);
  for (unsigned slot = 0; slot < slots; ++slot) {
    Handle instance = nullptr;
    if (call("nvmlDeviceGetMigDeviceHandleByIndex", gpu, slot, &instance)) return true;
  }
  return false;
}

}  // namespace stepdown::cuda
