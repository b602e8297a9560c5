#include "tools/stepdown/commands/backend_list.hpp"

#include "core/options/options.hpp"

namespace stepdown::tools {

std::vector<std::string> backends_to_try(const CommonFlags& flags, const Json& info) {
  core::Options asked;
  if (flags.backends) asked.set("backends", *flags.backends);
  std::vector<std::string> ids;
  for (const core::BackendChoice& choice : asked.resolved().backends) ids.push_back(choice.text());
  if (!ids.empty()) return ids;
  for (const Json& backend : info["backends"]) {
    for (const Json& device : backend["devices"]) {
      if (device["usable"].get<bool>()) ids.push_back(device["id"].get<std::string>());
    }
  }
  return ids;
}

}  // namespace stepdown::tools
