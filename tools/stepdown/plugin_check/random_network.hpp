// Random networks with skip connections, made of what one device takes.
#pragma once

#include "core/plugin/device.hpp"
#include "core/self_test/sample.hpp"

namespace stepdown::tools::check {

// Later seeds give deeper networks. Even ones work on rows, and odd ones on images. Nothing if the
// device takes none of their layers.
std::optional<core::Sample> random_network(const core::Device& device, unsigned seed);

}  // namespace stepdown::tools::check
