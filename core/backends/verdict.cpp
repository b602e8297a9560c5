#include "core/backends/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace stepdown::core {
namespace {

// How much stands between a device and being used: waiting, a change of software, or new hardware.
int distance(const std::optional<Reason>& reason) {
  const std::string code = reason ? reason->code : "";
  if (code == "device.busy" || code == "device.out_of_memory") return 0;
  return code == "device.too_old" ? 2 : 1;
}

}  // namespace

std::optional<std::size_t> Verdict::usable_device(std::optional<std::size_t> wanted) const {
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (!devices[i].reason && wanted.value_or(i) == i) return i;
  }
  return std::nullopt;
}

Reason Verdict::why_unusable(std::optional<std::size_t> wanted) const {
  if (reason) return *reason;
  if (devices.empty()) {
    return {.code = "device.none",
            .message = "The backend found no device.",
            .remedy = "None is needed on a machine without one."};
  }
  if (wanted >= devices.size()) {
    return {.code = "device.unknown",
            .message = "The backend has no device of this number.",
            .found = fmt::format("{} device{}", devices.size(), devices.size() == 1 ? "" : "s"),
            .required = fmt::format("a device {}, counting from 0", wanted.value_or(0)),
            .remedy = "Choose one of the devices that rtinfo lists, or leave the number out."};
  }
  const auto closest = std::min_element(
      devices.begin(), devices.end(),
      [](const auto& a, const auto& b) { return distance(a.reason) < distance(b.reason); });
  return (wanted ? devices[*wanted] : *closest).reason.value_or(Reason{});
}

}  // namespace stepdown::core
