#include "plugins/cuda/discovery/options.hpp"

#include <fmt/format.h>

#include <locale>

namespace stepdown::cuda {
namespace {

// Nothing if it is unset, or is an `auto` that it may be.
std::optional<bool> switch_named(const std::string& name, bool may_be_auto,
                                 const plugin::Settings& settings) {
  const auto given = settings.options.find(name);
  if (given == settings.options.end()) return std::nullopt;
  std::string value = given->second;
  for (char& letter : value) letter = std::tolower(letter, std::locale::classic());
  if (value == "on" || value == "1" || value == "true" || value == "yes") return true;
  if (value == "off" || value == "0" || value == "false" || value == "no") return false;
  if (value == "auto" && may_be_auto) return std::nullopt;
  throw plugin::Failure(
      STEPDOWN_BAD_INPUT,
      {.code = "option.invalid",
       .message = fmt::format("Option '{}' has a value that can't be used.", name),
       .found = fmt::format("'{}'", given->second),
       .required = may_be_auto ? "on, off or auto" : "on or off",
       .remedy = "Correct the value, or leave it unset."});
}

}  // namespace

DeviceOptions DeviceOptions::of(const plugin::Settings& settings) {
  DeviceOptions options;
  options.tf32 = switch_named("tf32", /*may_be_auto=*/false, settings);
  if (const std::optional<bool> graphs = switch_named("graphs", /*may_be_auto=*/true, settings))
    options.graphs = *graphs ? Graphs::kOn : Graphs::kOff;
  return options;
}

bool DeviceOptions::uses_tf32(int capability, stepdown_precision precision) const {
  return capability >= kAmpere && tf32.value_or(precision == STEPDOWN_PRECISION_FAST);
}

std::vector<plugin::OfferedTier> DeviceOptions::tiers_for(int capability) const {
  std::vector<plugin::OfferedTier> tiers;
  if (capability >= kAmpere) tiers.push_back({kAttentionTier, {STEPDOWN_OP_ATTENTION}});
  tiers.push_back({kCublasLtTier});
  tiers.push_back({kSmallCopiesTier});
  if (graphs != Graphs::kOff) tiers.push_back({kGraphsTier});
  return tiers;
}

}  // namespace stepdown::cuda
