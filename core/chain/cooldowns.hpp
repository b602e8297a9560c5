// What a session has taken out of use, why, and until when.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include <stepdown/types.hpp>

#include "core/base/backoff.hpp"

namespace stepdown::core {

// What a cooldown keeps the session from using.
struct Resource {
  enum Kind {
    kBackend,     // All its devices. The name is the plugin's: "cudnn".
    kDevice,      // One backend on one device. The name is its id: "cudnn:0".
    kDomain,      // Every backend on one piece of hardware. The name is its memory domain's.
    kWorkerSlot,  // A place among the processes that share the machine's GPUs. It has no name.
  };

  Kind kind;
  std::string name{};

  bool operator<(const Resource& other) const {
    return std::tie(kind, name) < std::tie(other.kind, other.name);
  }
};

class Cooldowns {
 public:
  // Both leave a cooldown that has already started as it is, so the first reason is the one told.
  // The length follows from the time that the failure wasted, and grows with each repeat.
  void start(const Resource& resource, const Reason& reason, os::Clock::duration wasted = {});
  void start_for_good(const Resource& resource, const Reason& reason);

  // Nothing if it may be used. A cooldown lasts past its time, until `end_due` ends it.
  [[nodiscard]] std::optional<Reason> reason_for(const Resource& resource) const;

  // kNever if none has an end.
  [[nodiscard]] Time next_end() const;
  // Ends those that are due by then, and returns what they held. Those for good are never due.
  std::vector<Resource> end_due(Time by);

 private:
  struct Cooldown {
    Reason reason;
    Time end;
  };

  std::map<Resource, Cooldown> active_;
  std::map<Resource, Backoff> backoffs_;  // They outlive their cooldowns, to count the repeats.
};

}  // namespace stepdown::core
