#include "core/chain/opener.hpp"

#include "core/base/errors.hpp"
#include "core/base/reason_codes.hpp"
#include "core/os/machine.hpp"
#include "core/probe/probe.hpp"

namespace stepdown::core {

namespace {

// Near a limit, a sound library seems to be missing or broken. That must not count for good.
void throw_if_near_limit(const Reason& failure) {
  if (failure.code == "option.invalid") return;
  if (const std::optional<std::string> scarce = os::scarce_resource())
    throw Failure(STEPDOWN_OUT_OF_MEMORY, failed_near_limit(*scarce, failure));
}

}  // namespace

bool clashes_with_host(const Reason& reason) {
  return policy_for(reason.code).retry == Retry::kInWorker;
}

DeviceOpener::Opened DeviceOpener::open(const PluginEntry& entry, const std::string& id,
                                        const plugin::DeviceInfo& info,
                                        const plugin::Settings& settings) {
  const std::string& group = info.domain == STEPDOWN_HOST_DOMAIN ? entry.name : info.domain;
  const bool needs_worker = isolate_ || unfit_for_host_.contains(group);
  std::optional<Reason> clash;
  if (entry.is_built_in() || !needs_worker) {
    try {
      const LogSink sink = [log = log_, id](const std::string& line) { log->write(id, line); };
      return {std::make_shared<Device>(load_plugin(entry.file), id, info, settings, sink)};
    } catch (const Error& error) {
      throw_if_near_limit(error.reason());
      if (!clashes_with_host(error.reason())) throw;
      clash = error.reason();
    }
  }

  try {
    Opened opened{isolation::open(worker_for(group), entry.file, id, info, settings), clash};
    if (clash) unfit_for_host_.insert(group);
    return opened;
  } catch (const Error& error) {
    throw_if_near_limit(error.reason());
    if (clash) throw Error(*clash);  // That is what the user can mend.
    throw;
  }
}

std::shared_ptr<isolation::Worker> DeviceOpener::worker_for(const std::string& group) {
  std::shared_ptr<isolation::Worker> worker = workers_[group].lock();
  if (worker && worker->is_usable()) return worker;
  const auto relay = [log = log_](const isolation::LogLine& line) {
    log->write(line.device, line.text);
  };
  worker = std::make_shared<isolation::Worker>(worker_file(), hang_timeout_, relay);
  workers_[group] = worker;
  return worker;
}

}  // namespace stepdown::core
