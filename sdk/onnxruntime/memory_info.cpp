#include "sdk/onnxruntime/memory_info.hpp"

#include "sdk/onnxruntime/table.hpp"

namespace stepdown::ort {
namespace {

constexpr std::uint32_t kNvidia = 0x10de;

OrtMemoryInfo memory_named(std::string_view name, OrtAllocatorType allocator_type, int device,
                           OrtMemType memory_type) {
  OrtMemoryInfo info{std::string(name), allocator_type, memory_type};
  if (name == "Cpu") return info;
  if (name != "Cuda" && name != "CudaPinned") {
    fail_argument("Stepdown knows the memory 'Cpu', 'Cuda' and 'CudaPinned', but not " +
                  in_quotes(name) + ".");
  }
  info.device_type = OrtMemoryInfoDeviceType_GPU;
  info.vendor = kNvidia;
  info.device = device;
  if (name == "CudaPinned") info.device_memory_type = OrtDeviceMemoryType_HOST_ACCESSIBLE;
  return info;
}

}  // namespace

const OrtMemoryInfo& cpu_memory() {
  // Never destroyed, since hosts use it from static destructors.
  static const auto* const info = new OrtMemoryInfo();
  return *info;
}

void require_host_memory(const OrtMemoryInfo& info) {
  if (info.device_type == OrtMemoryInfoDeviceType_CPU) return;
  if (info.device_memory_type == OrtDeviceMemoryType_HOST_ACCESSIBLE) return;
  fail_not_implemented("Stepdown takes and gives tensors in the CPU's memory, not in " +
                       in_quotes(info.name) +
                       ". Use the CPU's memory info: the model still runs on the GPU.");
}

void add_memory_info(OrtApi& api) {
  using Info = OrtMemoryInfo;
  implement(api.CreateMemoryInfo, [](std::string_view name, OrtAllocatorType allocator_type,
                                     int device, OrtMemType memory_type, Info*& out) {
    out = new Info(memory_named(name, allocator_type, device, memory_type));
  });
  implement(api.CreateCpuMemoryInfo,
            [](OrtAllocatorType allocator_type, OrtMemType memory_type, Info*& out) {
              out = new Info(memory_named("Cpu", allocator_type, 0, memory_type));
            });
  implement(api.CreateMemoryInfo_V2,
            [](std::string_view name, OrtMemoryInfoDeviceType device_type, std::uint32_t vendor,
               std::int32_t device, OrtDeviceMemoryType device_memory_type,
               std::size_t /*alignment*/, OrtAllocatorType allocator_type, Info*& out) {
              const bool is_default = device_memory_type == OrtDeviceMemoryType_DEFAULT;
              out = new Info{.name = std::string(name),
                             .allocator_type = allocator_type,
                             .memory_type = is_default ? OrtMemTypeDefault : OrtMemTypeCPU,
                             .device_type = device_type,
                             .device_memory_type = device_memory_type,
                             .vendor = vendor,
                             .device = device};
            });
  release_with_delete(api.ReleaseMemoryInfo);

  implement(api.CompareMemoryInfo, [](const Info& a, const Info& b, int& out) {
    const bool are_equal = a.is_same_memory(b) && a.name == b.name &&
                           a.allocator_type == b.allocator_type && a.memory_type == b.memory_type;
    out = are_equal ? 0 : -1;
  });
  implement(api.MemoryInfoGetName,
            [](const Info& info, const char*& out) { out = info.name.c_str(); });
  implement(api.MemoryInfoGetId, [](const Info& info, int& out) { out = info.device; });
  implement(api.MemoryInfoGetMemType,
            [](const Info& info, OrtMemType& out) { out = info.memory_type; });
  implement(api.MemoryInfoGetType,
            [](const Info& info, OrtAllocatorType& out) { out = info.allocator_type; });
  api.MemoryInfoGetDeviceType = [](const Info* info, OrtMemoryInfoDeviceType* out) noexcept {
    *out = info->device_type;
  };
  api.MemoryInfoGetDeviceMemType = [](const Info* info) noexcept {
    return info->device_memory_type;
  };
  api.MemoryInfoGetVendorId = [](const Info* info) noexcept { return info->vendor; };
}

}  // namespace stepdown::ort
