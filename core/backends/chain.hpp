// The backends of one session, in order. Each is probed and opened when it is first needed.
#pragma once

#include "core/backends/device.hpp"
#include "core/backends/probe.hpp"

namespace stepdown::core {

// A backend that the options ask for, before it is probed.
struct Candidate {
  PluginEntry entry;
  BackendChoice choice;
};

// The chain that the options ask for. Throws if they name a backend that `plugins` lacks.
std::vector<Candidate> candidates(const std::vector<PluginEntry>& plugins, const Options& options);

struct Link {
  std::string id;                    // The device's, or else the backend as the user named it.
  std::unique_ptr<Device> device{};  // Null if it can't be used.
  Reason reason{};                   // Why not.
  // False for a `reference` that the user left out, which takes only nodes that no other supports.
  bool listed = true;
  std::optional<Reason> warning{};  // About how it was probed.
};

// Not safe for several threads at once. Links and their devices stay where they are.
class Chain {
 public:
  // Opens the first usable backend, or throws `backend.none_usable`.
  explicit Chain(Options options);

  [[nodiscard]] const Options& options() const { return options_; }

  // Null past the end.
  const Link* at(std::size_t position);

  // The position of the first usable link.
  [[nodiscard]] std::size_t first() const { return first_; }

  // The links reached so far.
  [[nodiscard]] const std::deque<Link>& reached() const { return links_; }

 private:
  const Verdict& verdict(const PluginEntry& entry);
  Link open(const Candidate& candidate);

  Options options_;
  std::vector<Candidate> candidates_;
  std::size_t listed_ = 0;
  std::map<std::string, Verdict> verdicts_;
  std::deque<Link> links_;
  std::size_t first_ = 0;
};

// Why a backend didn't get some work.
struct Decline {
  std::string backend;
  Reason reason;
};

// `backend.none_usable`, with every reason in it.
Reason none_usable(std::string message, const std::vector<Decline>& declines);

}  // namespace stepdown::core
