#include "core/onnx/external_data.hpp"

#include <fmt/format.h>

namespace stepdown::core::onnx {

std::optional<os::Path> confined_location(const std::string& location) {
  os::Path relative = os::path_from_utf8(location).lexically_normal();
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos)
    return std::nullopt;
  return relative;
}

void ExternalData::add_file(const std::string& location, std::span<const std::byte> contents) {
  const std::optional<os::Path> relative = confined_location(location);
  if (!relative) {
    throw Error({.code = "argument.invalid",
                 .message = "External data was given for a location that no model may name.",
                 .found = fmt::format("'{}'", location),
                 .required = "a relative path that stays inside its folder",
                 .remedy = "Give the `location` that the model has. `stepdown info` lists them."});
  }
  if (files_.contains(*relative)) {
    throw Error({.code = "argument.invalid",
                 .message = fmt::format("The external data '{}' was given twice.", location),
                 .remedy = "Give each file once."});
  }
  files_.emplace(*relative, Tensor({STEPDOWN_UINT8, {std::ssize(contents)}}, contents.data()));
}

const Tensor* ExternalData::find_file(const os::Path& location) const {
  const auto found = files_.find(location);
  return found != files_.end() ? &found->second : nullptr;
}

std::vector<std::string> ExternalData::locations() const {
  std::vector<std::string> all;
  all.reserve(files_.size());
  for (const auto& [location, contents] : files_) all.push_back(os::utf8(location));
  return all;
}

}  // namespace stepdown::core::onnx
