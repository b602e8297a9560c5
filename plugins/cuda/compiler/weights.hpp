// Constants, as they lie on the device.
#pragma once

#include <stepdown/plugin/backend.hpp>
#include <stepdown/plugin/memory.hpp>

#include "plugins/cuda/compiler/view.hpp"

namespace stepdown::cuda {

// Points into the piece that holds all the weights that were uploaded with it, and keeps that
// alive.
struct Weight {
  std::shared_ptr<std::byte> address;  // Null until it is whole on the device.
};

// What a weight is made of: one constant, or several that are joined along an axis.
struct WeightSource {
  using Key = std::tuple<std::vector<std::uint64_t>, std::size_t, strides::Order>;

  std::vector<plugin::Value> parts{};
  std::size_t axis = 0;
  strides::Order order{};  // Of its axes on the device.

  // The same for sources that give the same bytes.
  [[nodiscard]] Key key() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::vector<std::byte> read(const plugin::Constants& constants) const;
};

using Weights = plugin::WeightCache<WeightSource::Key, Weight>;

}  // namespace stepdown::cuda
