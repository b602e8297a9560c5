#include "core/chain/decline.hpp"

#include <fmt/format.h>

#include "core/base/reason_codes.hpp"
#include "core/base/text.hpp"

namespace stepdown::core {

Reason none_usable(std::string message, const std::vector<Decline>& declines) {
  std::vector<std::string> found;
  std::vector<std::string> remedies;
  for (const auto& [backend, reason] : declines) {
    std::string line = fmt::format("{}: {} [{}]", backend, reason.message, reason.code);
    if (!reason.found.empty()) line += fmt::format(" (found {})", reason.found);
    if (!reason.required.empty()) line += fmt::format(" (required {})", reason.required);
    found.push_back(std::move(line));
    if (policy_for(reason.code).warn != Warn::kNot)
      remedies.push_back(fmt::format("{}: {}", backend, reason.remedy));
  }
  remedies.emplace_back(remedies.empty() ? "Allow more backends." : "Or allow more backends.");
  return {.code = "backend.none_usable",
          .message = std::move(message),
          .found = join(found, "; "),
          .required = "one usable backend",
          .remedy = join(remedies, " ")};
}

}  // namespace stepdown::core
