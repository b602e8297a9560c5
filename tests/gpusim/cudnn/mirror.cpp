#include "tests/gpusim/cudnn/mirror.hpp"

#include "tests/gpusim/cudnn/graph.hpp"

namespace gpusim::mirror {
namespace {

void* real_symbol(const char* name) {
  static void* const library = open_part(described().file, "graph", described().version);
  void* found = symbol(library, name);
  if (found == nullptr) violation(std::string("the real cuDNN lacks ") + name);
  return found;
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

void check(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, status); }

cudnnBackendDescriptor_t make_properties(int capability) {
  struct Model {
    int processors, shared, threads, blocks;
  };
  const std::map<int, Model> models{{61, {20, 49152, 2048, 32}},     // GTX 1080
                                    {75, {40, 65536, 1024, 16}},     // T4
                                    {80, {108, 166912, 2048, 32}},   // A100
                                    {86, {28, 101376, 1536, 16}},    // RTX 3060
                                    {90, {132, 232448, 2048, 32}}};  // H100
  const Model model = models.at(capability);
  std::string json =
      R"({"deviceName":"simulated","maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535])";
  for (const auto& [key, value] : std::map<std::string, std::int64_t>{
           {"deviceVer", capability * 10},
           {"multiProcessorCount", model.processors},
           {"maxSharedMemoryPerBlockOptin", model.shared},
           {"maxThreadsPerSM", model.threads},
           {"maxCtasPerSM", model.blocks},
           {"reservedSharedMemoryPerBlock", capability < 80 ? 0 : 1024},
           {"warpSize", 32},
           {"maxSharedMemoryPerBlock", 49152},
           {"maxRegistersPerSM", 65536},
           {"regsPerBlock", 65536},
           {"maxThreadsPerBlock", 1024},
           {"totalGlobalMem", 16000000000},
           {"smClockRateKHz", 1410000},
           {"memClockRateKHz", 1593000},
           {"l2CacheSize", 41943040},
           {"supportCoopLaunch", 1},
           {"pciDeviceId", 0},
           {"isTccDriver", 0},
           {"cudaDeviceId", 0},
           {"driverVer", 13000}}) {
    json += ",\"" + key + "\":" + std::to_string(value);
  }
  json += '}';
  cudnnBackendDescriptor_t made = nullptr;
  check(REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made));
  check(REAL(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json) + 1, json.c_str()));
  check(REAL(cudnnBackendFinalize)(made));
  return made;
}

std::vector<cudnnBackendDescriptor_t> twins(const void* descriptors, std::int64_t count) {
  std::vector<cudnnBackendDescriptor_t> all;
  for (std::int64_t i = 0; i < count; ++i)
    all.push_back(static_cast<Descriptor* const*>(descriptors)[i]->twin);
  return all;
}

}  // namespace

void create(Descriptor& descriptor) {
  check(REAL(cudnnBackendCreateDescriptor)(descriptor.type, &descriptor.twin));
}

void destroy(const Descriptor& descriptor) { REAL(cudnnBackendDestroyDescriptor)(descriptor.twin); }

void set(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t element,
         std::int64_t count, const void* values) {
  if (element == CUDNN_TYPE_HANDLE) return;
  const auto others = twins(values, element == CUDNN_TYPE_BACKEND_DESCRIPTOR ? count : 0);
  check(REAL(cudnnBackendSetAttribute)(descriptor.twin, name, element, count,
                                       others.empty() ? values : others.data()));
}

void finalize(const Descriptor& descriptor) {
  const bool plan = descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (plan || descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    static auto& known = *new std::map<int, cudnnBackendDescriptor_t>();
    cudnnBackendDescriptor_t& properties = known[descriptor.graph->card->capability];
    if (properties == nullptr) properties = make_properties(descriptor.graph->card->capability);
    check(REAL(cudnnBackendSetAttribute)(
        descriptor.twin,
        plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &properties));
  }
  check(REAL(cudnnBackendFinalize)(descriptor.twin));
  if (plan) ++services()->counter("real plans");
}

std::int64_t get(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t element,
                 std::int64_t most, void* values) {
  auto others = twins(values, element == CUDNN_TYPE_BACKEND_DESCRIPTOR ? most : 0);
  std::int64_t count = 0;
  check(REAL(cudnnBackendGetAttribute)(descriptor.twin, name, element, most, &count,
                                       others.empty() ? values : others.data()));
  for (std::int64_t i = 0; i < std::min(count, std::ssize(others)); ++i) {
    Descriptor& result = *static_cast<Descriptor**>(values)[i];
    result.graph = descriptor.graph;
    result.finalized = true;
  }
  return count;
}

}  // namespace gpusim::mirror
