#include "plugins/cuda/survey/driver.hpp"

#include <fmt/format.h>

namespace stepdown::cuda {

std::vector<CUdevice> Driver::devices() const {
  int count = 0;
  cuDeviceGetCount(&count);
  std::vector<CUdevice> all;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    cuDeviceGet(&all.emplace_back(ordinal), ordinal);
  return all;
}

GpuFacts Driver::describe(CUdevice device) const {
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  int major = 0;
  int minor = 0;
  std::size_t memory = 0;
  cuDeviceGetName(name.data(), static_cast<int>(name.size() - 1), device);
  cuDeviceGetPCIBusId(bus.data(), static_cast<int>(bus.size() - 1), device);
  cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  cuDeviceTotalMem_v2(&memory, device);
  GpuFacts gpu{name.data(), bus.data(), fmt::format("{} {}", bus.data(), device),
               major * 10 + minor, memory};
  // The instances of a GPU under MIG share its bus id.
  if (CUuuid uuid{}; cuDeviceGetUuid_v2(&uuid, device) == CUDA_SUCCESS) {
    gpu.identity.clear();
    for (const char byte : uuid.bytes)
      gpu.identity += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return gpu;
}

std::optional<std::uint64_t> free_memory(const std::string& driver_path, const std::string& bus) {
  struct Memory {
    unsigned long long total, free, used;
  } memory{};
  void* library = nullptr;
  try {
    library =
        system::load(system::path_from_utf8(driver_path).replace_filename(system::kManagementName));
  } catch (const system::LoadError&) {
    return std::nullopt;
  }
  if (Function<int(), -1>(library, "nvmlInit_v2")() != 0) return std::nullopt;
  const Function<int(const char*, void**), -1> find(library, "nvmlDeviceGetHandleByPciBusId_v2");
  const Function<int(void*, Memory*), -1> ask(library, "nvmlDeviceGetMemoryInfo");
  void* device = nullptr;
  const bool known = find(bus.c_str(), &device) == 0 && ask(device, &memory) == 0;
  Function<int(), -1>(library, "nvmlShutdown")();
  return known ? std::optional<std::uint64_t>(memory.free) : std::nullopt;
}

}  // namespace stepdown::cuda
