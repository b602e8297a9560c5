// A device in a worker, behind the plugin ABI. To the core it has memory of its own and a queue.
#pragma once

#include "core/isolation/worker.hpp"
#include "core/plugin/device.hpp"

namespace stepdown::core::isolation {

std::shared_ptr<Device> open(std::shared_ptr<Worker> worker, const os::Path& plugin, std::string id,
                             const plugin::DeviceInfo& info, const plugin::Settings& settings);

}  // namespace stepdown::core::isolation
