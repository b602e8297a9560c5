// A compiled subgraph: memory, and a list of things to enqueue.
#pragma once

#include <functional>

#include <stepdown/plugin/memory.hpp>

#include "plugins/cuda/compiler/recordings.hpp"
#include "plugins/cuda/compiler/weight_memory.hpp"
#include "plugins/cuda/compiler/weights.hpp"
#include "plugins/cuda/discovery/options.hpp"

namespace stepdown::cuda {

// What cuMemAlloc gives, and what cuBLAS asks of its workspace.
inline constexpr std::uint64_t kDeviceAlignment = 256;

struct Storage {
  enum Kind { kInput, kOutput, kScratch, kWeight } kind = kScratch;
  std::uint64_t at = 0;  // The number of an input or output, or the offset in the scratch.
  plugin::Lifetime lifetime{};
  std::shared_ptr<Weight> weight{};
  WeightSource source{};
};

// The addresses are those of the step's views, in order, and then null. So is that of an absent
// one.
using Enqueue = std::function<void(const Queue& queue, std::span<const Address> addresses)>;

struct Step {
  struct Place {
    std::size_t storage;
    Index offset;  // In bytes.
  };

  const char* name;
  std::uint64_t node;
  std::vector<std::optional<Place>> places;
  Enqueue enqueue;
  Index launches;  // About how many kernels it enqueues.
};

struct ReplayPolicy {
  Graphs graphs;
  bool is_on_trial;  // The probe is testing them.
};

class Program final : public plugin::Program {
 public:
  Program(const Gpu& gpu, WeightMemory& weight_memory, std::vector<Storage> storages,
          std::vector<Step> steps, std::vector<std::uint64_t> tf32_nodes, ReplayPolicy policy);

  [[nodiscard]] plugin::Cost cost() const override { return cost_; }
  [[nodiscard]] std::span<const std::uint64_t> fast_nodes() const override { return tf32_nodes_; }
  void prepare(const plugin::Constants& constants) override;
  void run(const plugin::Run& run) const override;

 private:
  // What the weights take that no program has uploaded yet.
  [[nodiscard]] std::uint64_t missing_weight_bytes() const;
  [[nodiscard]] bool may_replay(const plugin::Run& run) const;
  [[nodiscard]] Address start_of(const Storage& storage, const plugin::Run& run) const;
  [[nodiscard]] Recordings::Addresses addresses_of(const plugin::Run& run) const;
  void enqueue(const Step& step, const plugin::Run& run) const;

  const Gpu& gpu_;
  WeightMemory& weight_memory_;
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  std::vector<std::uint64_t> tf32_nodes_;
  plugin::Cost cost_;
  Graphs graphs_;
  mutable Recordings recordings_;  // After the steps, whose plans its graphs use.
};

}  // namespace stepdown::cuda
