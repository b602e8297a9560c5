// Constants, each packed once per layout for all the programs of a device.
#pragma once

#include <functional>
#include <unordered_map>

#include <stepdown/plugin/backend.hpp>
#include <stepdown/plugin/memory.hpp>

namespace stepdown::cpu {

// How to get from a row-major tensor to the form that a kernel wants. The default leaves it as it
// is.
struct Packing {
  // Together they must decide what `pack` does, since equal packings share their result.
  std::string name{};
  Shape sizes{};
  std::uint64_t bytes = 0;  // Of the result.
  std::function<void(const void* plain, void* packed)> pack{};

  bool operator==(const Packing& other) const { return name == other.name && sizes == other.sizes; }
};

// A packing from floats to `count` floats.
Packing float_packing(std::string name, Shape sizes, std::int64_t count,
                      std::function<void(const float* plain, float* packed)> pack);

class Weight {
 public:
  Weight(plugin::Value value, Packing packing)
      : value_(std::move(value)), packing_(std::move(packing)) {}

  [[nodiscard]] const Packing& packing() const { return packing_; }
  [[nodiscard]] std::uint64_t bytes() const {
    return packing_.pack ? packing_.bytes : value_.bytes();
  }
  [[nodiscard]] std::byte* data() const { return data_.get(); }  // Null until it is loaded.

  // All into one block, so that it can have large pages.
  static void load(const std::vector<Weight*>& weights, const plugin::Constants& constants);

 private:
  plugin::Value value_;
  Packing packing_;
  std::shared_ptr<std::byte> data_;
};

// The best packing of a weight can change with the shape of the input, so one constant may be held
// in several. Each lives as long as a program uses it.
class WeightStore {
 public:
  std::shared_ptr<Weight> get(const plugin::Value& value, const Packing& packing);

 private:
  std::unordered_multimap<std::uint64_t, std::weak_ptr<Weight>> by_constant_;
  std::size_t sweep_at_ = 0;
};

}  // namespace stepdown::cpu
