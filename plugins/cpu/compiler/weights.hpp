// Constants, each packed once per layout for all the programs of a device.
#pragma once

#include <functional>
#include <variant>

#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

// How to get from a constant's elements to the layout that a primitive wants.
struct Reordering {
  Desc from;
  Desc to;
  enum Part { kWhole, kLowerHalf, kUpperHalf } part = kWhole;  // Of each int8.

  bool operator==(const Reordering& other) const {
    return from == other.from && to == other.to && part == other.part;
  }
};

// The same for one of our own kernels.
struct Repacking {
  std::string name;  // With `sizes`, it decides what `pack` does.
  Shape sizes;
  std::uint64_t bytes;
  std::function<void(const float* plain, float* packed)> pack;

  bool operator==(const Repacking& other) const {
    return name == other.name && sizes == other.sizes;
  }
};

using Packing = std::variant<std::monostate, Reordering, Repacking>;

class Weight {
 public:
  Weight(plugin::Value value, Packing packing)
      : value_(std::move(value)), packing_(std::move(packing)) {}

  [[nodiscard]] const Packing& packing() const { return packing_; }
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::byte* data() const { return data_.get(); }  // Null until it is loaded.

  // Those that are not loaded yet, into one block, so that it can have large pages.
  static void load(const std::vector<Weight*>& weights, const Library& library,
                   const plugin::Constants& constants);

 private:
  void pack(const Library& library, std::byte* plain, std::byte* packed) const;

  plugin::Value value_;
  Packing packing_;
  std::shared_ptr<std::byte> data_;
};

// The best layout for a weight of oneDNN's can change with the shape of the input, so one constant
// may be held in several.
class WeightStore {
 public:
  std::shared_ptr<Weight> get(const plugin::Value& value, const Packing& packing);

 private:
  using Layouts = std::vector<std::weak_ptr<Weight>>;

  plugin::WeightCache<std::uint64_t, Layouts> constants_;
};

}  // namespace stepdown::onednn
