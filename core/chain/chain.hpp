// The backends of one session, in order of preference. Each has a link, which is in one of these
// states:
//
//   not reached  No plan has needed it. As a rule, the backend hasn't even been probed.
//   unusable     It has a `reason`: its probe failed, it is on standby, or all its devices are
//                cooling down.
//   usable       A device is chosen, and `info` describes it. That costs nothing on the device.
//   open         It also has that `device`, on which plans compile and run.
//
//   not reached -> usable or unusable   at()            probes it, and chooses a device
//   usable      -> open                 open()          if that fails, the device cools down
//   open        -> usable or unusable   retire_lost()   the lost device cools down
//   unusable    -> usable or unusable   resume()        cooldowns that are due end
//   open        -> usable               close_unused()  frees a GPU that processes share
//
// When a cooldown starts, the links that it touches choose their device anew. So a backend that
// loses one GPU moves to the next, and becomes unusable only when none is left. When a cooldown
// ends, only the unusable links choose anew: one that has moved stays where it is.
//
// The chain knows only of failures that hold for every plan. What failed for one set of shapes is
// the plan cache's business. core/session/runner.hpp tells the whole story of a failure in mid-run.
#pragma once

#include <deque>

#include "core/chain/cooldowns.hpp"
#include "core/chain/decline.hpp"
#include "core/chain/opener.hpp"
#include "core/chain/sharing.hpp"
#include "core/chain/verdicts.hpp"

namespace stepdown::core {

struct Link {
  std::string id;                      // The device's, or else the backend as the user named it.
  std::optional<ProbedDevice> info{};  // Nothing if it is unusable.
  Reason reason{};                     // Why it is unusable.
  // False for a `reference` that the user left out, which takes only nodes that no other supports.
  bool listed = true;
  std::optional<Share> share{};      // If several processes share the device's memory.
  std::shared_ptr<Device> device{};  // Null unless it is open.

  [[nodiscard]] bool is_usable() const { return info.has_value(); }  // An open one is, too.
  [[nodiscard]] bool is_open() const { return device != nullptr; }
};

// What the user should hear about a link.
struct Notice {
  enum Kind { kUnusable, kMovedToWorker, kWarning };

  Kind kind;
  std::size_t position;
  std::string id;
  Reason reason;
};

// Not safe for several threads at once. A link keeps its address for the life of the chain.
class Chain {
 public:
  // Finds the first usable backend, or throws `backend.none_usable`.
  explicit Chain(Options options);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  [[nodiscard]] const Options& options() const { return options_; }
  // Unlike the rest, this is safe from many threads.
  [[nodiscard]] BackendLog& log() const { return opener_.log(); }

  // Null past the end.
  const Link* at(std::size_t position);
  // Leaves a link that has been reached either open or unusable.
  void open(std::size_t position);

  // The position of the link that was the first usable one at the start.
  [[nodiscard]] std::size_t first() const { return first_; }
  // Whether any that may take whole models is usable now.
  [[nodiscard]] bool has_usable();

  [[nodiscard]] const std::deque<Link>& reached() const { return links_; }
  std::vector<Notice> take_notices() { return std::exchange(notices_, {}); }

  // Takes the devices that are lost out of use, with all others in their memory domain. `wasted` is
  // the time that their failure cost.
  void retire_lost(os::Clock::duration wasted);
  // When `resume` next has something to do.
  [[nodiscard]] Time next_resume() const { return cooldowns_.next_end(); }
  // Ends the cooldowns that are due by then. Returns whether there were any.
  bool resume(Time by);
  // Closes the shared devices that no plan uses, so that they take nothing from other processes.
  void close_unused();

 private:
  void choose_anew(std::size_t position);
  Link choose(std::size_t position, const Verdict& verdict);
  [[nodiscard]] std::optional<Reason> cooling_reason(const std::string& id,
                                                     const ProbedDevice& device) const;
  std::optional<int> worker_rank(const Verdict& verdict);
  void open_chosen_device(std::size_t position, const ProbedDevice& info);
  void start_cooldown_after_loss(const Device& device, os::Clock::duration wasted);

  Options options_;
  Verdicts verdicts_;
  std::vector<Candidate> candidates_;
  std::size_t listed_count_ = 0;  // All the candidates, or all but `reference`.
  std::deque<Link> links_;        // Of the candidates that have been reached.
  std::size_t first_ = 0;
  std::vector<Notice> notices_;
  Cooldowns cooldowns_;
  DeviceOpener opener_;
  std::shared_ptr<const int> worker_slot_;  // This process's rank, if it had to claim one.
  unsigned fork_generation_ = os::generation();
};

}  // namespace stepdown::core
