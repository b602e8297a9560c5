// The libraries that only have to be there and answer a question: cuDNN's parts and NVML.

#include <algorithm>

#include "tests/gpusim/description.hpp"

using gpusim::Card;
using gpusim::described;

GPUSIM_EXPORT bool gpusim_part_has_version(const std::array<int, 3>& version) {
  return described().version == version;
}

GPUSIM_EXPORT int nvmlInit_v2() { return described().module == described().version ? 0 : 18; }

GPUSIM_EXPORT int nvmlShutdown() { return 0; }

GPUSIM_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, const Card** device) {
  const std::vector<Card>& cards = described().cards;
  const auto found =
      std::find_if(cards.begin(), cards.end(), [&](const Card& card) { return card.bus == bus; });
  if (found == cards.end()) return 6;
  *device = &*found;
  return 0;
}

GPUSIM_EXPORT int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(described().cards.size());
  return 0;
}

GPUSIM_EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card** device) {
  *device = &described().cards.at(index);
  return 0;
}

// Other cards answer that they don't support it.
GPUSIM_EXPORT int nvmlDeviceGetMigMode(const Card* device, unsigned* current, unsigned* pending) {
  if (!device->mig) return 3;
  *current = *pending = 1;
  return 0;
}

GPUSIM_EXPORT int nvmlDeviceGetMaxMigDeviceCount(const Card* /*device*/, unsigned* count) {
  *count = 7;
  return 0;
}

// Not found.
GPUSIM_EXPORT int nvmlDeviceGetMigDeviceHandleByIndex(const Card* /*device*/, unsigned /*index*/,
                                                      const Card** /*instance*/) {
  return 6;
}

GPUSIM_EXPORT int nvmlDeviceGetMemoryInfo(const Card* device,
                                          std::array<std::uint64_t, 3>* memory) {
  *memory = {device->memory, device->memory - device->used, device->used};
  return 0;
}
