// Finding the driver and the copies of cuBLAS and cuDNN, without loading any.
#pragma once

#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda {

class Search {
 public:
  explicit Search(const plugin::Probe& probe);

  // The first that the loader would find, or under WSL that of Windows. It is the only one that can
  // serve: whatever else in the process uses CUDA gets that one too.
  [[nodiscard]] DriverFacts driver() const;
  [[nodiscard]] bool has_management_library() const;

  // Fills in `copies` and `searched`.
  void find_libraries(Software& software) const;

 private:
  using Path = system::Path;

  [[nodiscard]] std::optional<Path> hosts_copy(const std::string& name) const;
  [[nodiscard]] std::vector<Path> configured_then(const std::vector<Path>& others) const;
  // The file behind folder/name, if it is there and for this architecture.
  [[nodiscard]] std::optional<Path> file_in(const Path& folder, const std::string& name) const;
  [[nodiscard]] std::optional<Path> first_file(const std::string& name) const;
  [[nodiscard]] Copy describe(const char* name, int major, const Path& file, bool hosts) const;

  const plugin::Probe& probe_;
  system::Observer observer_;
  std::vector<Path> driver_folders_;
};

}  // namespace stepdown::cuda
