// Why work didn't go to a backend, and the error for work that no backend took.
#pragma once

#include <stepdown/types.hpp>

namespace stepdown::core {

struct Decline {
  std::string backend;
  Reason reason;

  bool operator==(const Decline&) const = default;
};

// `backend.none_usable`, with every reason in it.
Reason none_usable(std::string message, const std::vector<Decline>& declines);

}  // namespace stepdown::core
