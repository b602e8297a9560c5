// The backends of this machine, from the JSON of stepdown::backends.
#pragma once

#include <string>
#include <vector>

namespace stepdown::ort {

struct ListedBackend {
  std::string name{};
  std::string reason_code{};  // Empty if it is usable.
  bool lists_a_gpu = false;

  // Whether it has a GPU here, or a driver for one, working or not.
  [[nodiscard]] bool has_gpu() const;
};

// In the chain's default order. It probes each of them, unless its verdict is cached.
std::vector<ListedBackend> list_backends();

}  // namespace stepdown::ort
