// Verdicts that are remembered, in this process and on disk, for as long as all that they
// consulted stays the same.
#pragma once

#include "core/os/file.hpp"
#include "core/probe/probe_task.hpp"

namespace stepdown::core {

// How many seconds a verdict may be kept; nothing for as long as its sources hold. `strikes`
// counts the crashes and time-outs in a row, this one included.
std::optional<double> shelf_life(const Verdict& verdict, int strikes);

// For one plugin with one set of settings. `now` is in seconds since the machine booted.
class VerdictCache {
 public:
  // With an empty folder, only this process remembers.
  VerdictCache(const os::Path& folder, const ProbeRequest& request);

  [[nodiscard]] std::optional<Verdict> find(double now) const;
  void store(Verdict verdict, double now) const;

 private:
  struct Entry {
    Verdict verdict{};
    double stored = 0;
    double timeout = 0;
    int strikes = 0;
    std::string plugin{};  // Its file.

    auto fields() { return std::tie(verdict, stored, timeout, strikes, plugin); }
  };

  // Removes the other files in the folder that nobody will ask for again.
  void sweep() const;
  [[nodiscard]] std::vector<Entry> on_file() const;
  // The latest entry whose sources hold, however old it is.
  [[nodiscard]] std::optional<Entry> matching() const;
  [[nodiscard]] bool holds(const Entry& entry, bool pinned) const;

  const ProbeRequest& request_;
  os::Path file_;
  std::string key_;
};

}  // namespace stepdown::core
