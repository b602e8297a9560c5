// The backends of one session, in order. Each is probed and opened when it is first needed.
#pragma once

#include "core/base/backoff.hpp"
#include "core/chain/sharing.hpp"
#include "core/isolation/proxy.hpp"
#include "core/probe/probe.hpp"

namespace stepdown::core {

// A backend that the options ask for, before it is probed.
struct Candidate {
  PluginEntry entry;
  BackendChoice choice;
};

// The chain that the options ask for. Throws if they name a backend that `plugins` lacks.
std::vector<Candidate> candidates(const std::vector<PluginEntry>& plugins, const Options& options);

struct Link {
  std::string id;                      // The device's, or else the backend as the user named it.
  std::optional<ProbedDevice> info{};  // Nothing if it can't be used.
  Reason reason{};                     // Why not.
  // False for a `reference` that the user left out, which takes only nodes that no other supports.
  bool listed = true;
  std::optional<Share> share{};      // If workers share the device's memory.
  std::shared_ptr<Device> device{};  // Null while it isn't open.
};

// What the user should hear about a link.
struct Notice {
  enum Kind { kUnusable, kMovedToWorker, kWarning } kind;
  std::size_t position;
  std::string id;
  Reason reason;
};

// Not safe for several threads at once. Links stay where they are.
class Chain {
 public:
  // Finds the first usable backend, or throws `backend.none_usable`.
  explicit Chain(Options options);

  [[nodiscard]] const Options& options() const { return options_; }

  // Null past the end.
  const Link* at(std::size_t position);
  // Opens a link that is usable. It may turn out not to be.
  void open(std::size_t position);

  // The position of the link that was the first usable one at the start.
  [[nodiscard]] std::size_t first() const { return first_; }
  // Whether any that may take whole models is usable now.
  [[nodiscard]] bool has_usable();

  // The links reached so far.
  [[nodiscard]] const std::deque<Link>& reached() const { return links_; }
  std::vector<Notice> take_notices() { return std::exchange(notices_, {}); }

  // Takes the devices that are lost out of use, with all others in their memory domain.
  void retire_lost(os::Clock::duration wasted);
  // When the next link that may recover is due for another try.
  [[nodiscard]] Time next_return() const;
  // Gives it to those due by then. Returns whether there were any.
  bool resume(Time due);
  // Closes the shared devices that no plan uses, so that they take nothing from other workers.
  void close_unused();

 private:
  // Why a backend, a device or a memory domain is out of use, and until when.
  struct Cooldown {
    std::optional<Reason> reason;
    Time until = kNever;
    Backoff backoff;
  };

  const Verdict& verdict(const PluginEntry& entry);
  void choose(std::size_t position);
  void choose_device(const Candidate& candidate, const Verdict& found, Link& link);
  std::optional<int> rank(const Verdict& found);
  void rest(const std::string& what, const Reason& reason,
            std::optional<os::Clock::duration> wasted);
  std::shared_ptr<Device> open_here_or_apart(std::size_t position);

  Options options_;
  std::vector<Candidate> candidates_;
  std::size_t listed_ = 0;
  std::map<std::string, Verdict> verdicts_;
  std::deque<Link> links_;
  std::size_t first_ = 0;
  std::vector<Notice> notices_;
  std::map<std::string, Cooldown> cooldowns_;
  std::set<std::string> unfit_for_host_;  // Backends and domains that work only in a worker.
  std::map<std::string, std::weak_ptr<isolation::Worker>> workers_;  // By domain.
  std::shared_ptr<const int> slot_;
  unsigned generation_ = os::generation();
};

// Why a backend didn't get some work.
struct Decline {
  std::string backend;
  Reason reason;

  bool operator==(const Decline&) const = default;
};

// `backend.none_usable`, with every reason in it.
Reason none_usable(std::string message, const std::vector<Decline>& declines);

}  // namespace stepdown::core
