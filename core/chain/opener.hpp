// Where a session's devices are opened: in the host's process, or in a worker process.
#pragma once

#include <set>

#include "core/chain/backend_log.hpp"
#include "core/isolation/proxy.hpp"
#include "core/plugin/catalog.hpp"

namespace stepdown::core {

// Whether a plugin failed only because of something in the host's process, such as another version
// of a library that it needs.
bool clashes_with_host(const Reason& reason);

class DeviceOpener {
 public:
  struct Opened {
    std::shared_ptr<Device> device;
    // Set if it is in a worker although the user didn't ask for one, and that is news.
    std::optional<Reason> clash{};
  };

  explicit DeviceOpener(const Options& options)
      : isolate_(options.isolate),
        hang_timeout_(options.hang_timeout),
        log_(std::make_shared<BackendLog>(options.on_message)) {}

  // Of all the devices that it opens.
  [[nodiscard]] BackendLog& log() const { return *log_; }

  // In a worker if the user asked for that, or if the device clashes with the host.
  Opened open(const PluginEntry& entry, const std::string& id, const plugin::DeviceInfo& info,
              const plugin::Settings& settings);

  // From now on, opens this memory domain's devices in a worker. False if it did so already.
  bool keep_out_of_host(const std::string& domain) { return unfit_for_host_.insert(domain).second; }

 private:
  std::shared_ptr<isolation::Worker> worker_for(const std::string& group);

  bool isolate_;
  double hang_timeout_;
  std::shared_ptr<BackendLog> log_;  // A device may outlive its session, with a state.
  // A group is what shares one worker: the backends of one GPU, named by its memory domain, or else
  // a single backend.
  std::set<std::string> unfit_for_host_;
  std::map<std::string, std::weak_ptr<isolation::Worker>> workers_;
};

}  // namespace stepdown::core
