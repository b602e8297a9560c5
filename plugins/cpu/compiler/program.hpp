// A compiled subgraph: kernels in order, and the memory that they work on.
#pragma once

#include <atomic>
#include <functional>

#include "plugins/cpu/compiler/slices.hpp"
#include "plugins/cpu/compiler/view.hpp"
#include "plugins/cpu/compiler/weights.hpp"
#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::cpu {

// A run of memory that steps work on. Where it lies is known only in a run.
struct Storage {
  enum Kind { kInput, kOutput, kWeight, kScratch };

  Kind kind = kScratch;
  std::size_t index = 0;  // Among the subgraph's inputs or outputs.
  std::shared_ptr<Weight> weight{};
  std::uint64_t bytes = 0;  // Of scratch.
};

// Of a step's places, in their order, for one run.
using Addresses = std::span<std::byte* const>;
// Several threads may be in one kernel at once, so it keeps no state.
using Kernel = std::function<void(Addresses addresses)>;

struct Step {
  std::string name;
  std::uint64_t node;
  std::vector<Place> places;  // All that the kernel touches: lifetimes are taken from these.
  Kernel kernel;
};

class Program final : public plugin::Program {
 public:
  Program(int threads, Slices slices, std::vector<Storage> storages, std::vector<Step> steps);

  [[nodiscard]] plugin::Cost cost() const override;
  void prepare(const plugin::Constants& constants) override;
  void run(const plugin::Run& run) const override;

 private:
  [[nodiscard]] std::vector<Weight*> unloaded_weights() const;
  void run_side_by_side(const plugin::Run& run) const;
  // Only thread 0 is the caller's, and speaks to the core. The others heed `stopped`.
  void run_slice(const plugin::Run& run, std::int64_t slice, int thread,
                 const std::atomic<bool>& stopped) const;
  [[nodiscard]] std::byte* address(const Place& place, const plugin::Run& run, std::int64_t slice,
                                   int thread) const;

  int threads_;
  Slices slices_;
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  plugin::MemoryPlan scratch_;
};

}  // namespace stepdown::cpu
