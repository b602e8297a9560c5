// A backend is used only after it has computed right answers on this machine.
#pragma once

#include "core/backends/device.hpp"

namespace stepdown::core {

// Runs each op that the device claims through compile, prepare and run, and compares the result
// with `reference` at the precision that the device declares. Nothing if it passes.
std::optional<Reason> self_test(const Device& device,
                                const std::function<void(const std::string&)>& step);

}  // namespace stepdown::core
