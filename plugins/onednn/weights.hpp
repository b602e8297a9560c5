// Constants, each packed once per layout for all the programs of a device.
#pragma once

#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

// How to get from a constant's elements to the layout that a primitive wants.
struct Packing {
  Desc from;
  Desc to;

  bool operator==(const Packing& other) const { return from == other.from && to == other.to; }
};

class Weight {
 public:
  Weight(plugin::Value value, std::optional<Packing> packing)
      : value_(std::move(value)), packing_(std::move(packing)) {}

  [[nodiscard]] const std::optional<Packing>& packing() const { return packing_; }
  [[nodiscard]] std::uint64_t bytes() const {
    return packing_ ? packing_->to.get_size() : value_.bytes();
  }
  [[nodiscard]] std::byte* data() const { return data_.get(); }  // Null until it is loaded.

  void load(const Library& library, const plugin::Constants& constants);

 private:
  plugin::Value value_;
  std::optional<Packing> packing_;
  plugin::HostBytes data_;
};

// The best layout for a weight can change with the shape of the input, so one constant may be
// held in several.
class WeightStore {
 public:
  std::shared_ptr<Weight> get(const plugin::Value& value, const std::optional<Packing>& packing);

 private:
  using Layouts = std::vector<std::weak_ptr<Weight>>;

  plugin::WeightCache<std::uint64_t, Layouts> constants_;
};

}  // namespace stepdown::onednn
