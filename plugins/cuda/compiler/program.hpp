// A compiled subgraph: memory, and a list of things to enqueue.
#pragma once

#include <functional>

#include <stepdown/plugin/memory.hpp>

#include "plugins/cuda/compiler/view.hpp"
#include "plugins/cuda/compiler/weight_memory.hpp"

namespace stepdown::cuda {

// What cuMemAlloc gives, and what cuBLAS asks of its workspace.
inline constexpr std::uint64_t kDeviceAlignment = 256;

// Points into the piece that holds all the weights that were uploaded with it, and keeps that
// alive.
struct Weight {
  std::shared_ptr<std::byte> address;  // Null until it is whole on the device.
};

// By constant and by the order of its axes.
using Weights = plugin::WeightCache<std::pair<std::uint64_t, strides::Order>, Weight>;

struct Storage {
  enum Kind { kInput, kOutput, kScratch, kWeight } kind = kScratch;
  std::uint64_t at = 0;  // The number of an input or output, or the offset in the scratch.
  plugin::Lifetime lifetime{};
  std::shared_ptr<Weight> weight{};
  plugin::Value constant{};
  strides::Order order{};
};

// The addresses are those of the step's views, in order.
using Enqueue = std::function<void(const Queue& queue, std::span<const Address> addresses)>;

struct Step {
  const char* name;
  std::uint64_t node;
  std::vector<std::pair<std::size_t, Index>> places;  // A storage, and bytes into it.
  Enqueue enqueue;
};

class Program final : public plugin::Program {
 public:
  Program(const Gpu& gpu, WeightMemory& weight_memory, std::vector<Storage> storages,
          std::vector<Step> steps);

  [[nodiscard]] plugin::Cost cost() const override { return cost_; }
  void prepare(const plugin::Constants& constants) override;
  void run(const plugin::Run& run) const override;

 private:
  // What the weights take that no program has uploaded yet.
  [[nodiscard]] std::uint64_t missing_weight_bytes() const;

  const Gpu& gpu_;
  WeightMemory& weight_memory_;
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  plugin::Cost cost_;
};

}  // namespace stepdown::cuda
