#include "plugins/cuda/compiler/program.hpp"

#include <bit>

namespace stepdown::cuda {
namespace {

std::uint64_t rounded_up(std::uint64_t bytes) {
  return (bytes + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
}

bool is_missing_weight(const Storage& storage) {
  return storage.weight && !storage.weight->address;
}

Queue& queue_of(const plugin::Run& run) { return *static_cast<Queue*>(run.queue()); }

// A few launches are as fast without a graph. Very many, as a long recurrent layer has, would make
// one that takes long to build and holds much memory.
bool is_worth_recording(const std::vector<Step>& steps) {
  constexpr Index kMinLaunches = 3;
  constexpr Index kMaxLaunches = 4096;
  Index launches = 0;
  for (const Step& step : steps) launches += step.launches;
  return launches >= kMinLaunches && launches <= kMaxLaunches;
}

}  // namespace

Program::Program(const Gpu& gpu, WeightMemory& weight_memory, std::vector<Storage> storages,
                 std::vector<Step> steps, std::vector<std::uint64_t> tf32_nodes,
                 ReplayPolicy policy)
    : gpu_(gpu),
      weight_memory_(weight_memory),
      storages_(std::move(storages)),
      steps_(std::move(steps)),
      tf32_nodes_(std::move(tf32_nodes)),
      graphs_(is_worth_recording(steps_) ? policy.graphs : Graphs::kOff),
      recordings_(gpu, policy.is_on_trial) {
  std::vector<plugin::Lifetime> lifetimes;
  for (const Storage& storage : storages_) {
    plugin::Lifetime& lifetime = lifetimes.emplace_back(storage.lifetime);
    lifetime.bytes = storage.kind == Storage::kScratch ? rounded_up(lifetime.bytes) : 0;
  }
  const plugin::MemoryPlan plan = plugin::plan_memory(lifetimes);
  for (std::size_t i = 0; i < storages_.size(); ++i) {
    if (storages_[i].kind == Storage::kScratch) storages_[i].at = plan.offsets[i];
  }
  cost_.scratch_bytes = plan.bytes == 0 ? 0 : plan.bytes + kDeviceAlignment;
  cost_.weight_bytes = WeightMemory::cost_of(missing_weight_bytes());
}

std::uint64_t Program::missing_weight_bytes() const {
  std::uint64_t bytes = 0;
  for (const Storage& storage : storages_) {
    if (is_missing_weight(storage)) bytes += rounded_up(storage.source.bytes());
  }
  return bytes;
}

void Program::prepare(const plugin::Constants& constants) {
  const std::uint64_t total = missing_weight_bytes();
  if (total == 0) return;
  const std::shared_ptr<std::byte> piece = weight_memory_.take(total);
  std::vector<std::pair<Weight*, Address>> uploaded;
  Address next = piece.get();
  for (const Storage& storage : storages_) {
    if (!is_missing_weight(storage)) continue;
    weight_memory_.upload_and_wait(next, storage.source.read(constants));
    uploaded.emplace_back(storage.weight.get(), next);
    next += rounded_up(storage.source.bytes());
  }
  // Only now, or a failure would leave a few weights holding the whole piece.
  for (const auto& [weight, address] : uploaded) weight->address = {piece, address};
}

Address Program::start_of(const Storage& storage, const plugin::Run& run) const {
  switch (storage.kind) {
    case Storage::kInput: return plugin::host_address(run.input(storage.at));
    case Storage::kOutput: return plugin::host_address(run.output(storage.at));
    case Storage::kWeight: return storage.weight->address.get();
    default: {
      const auto scratch = std::bit_cast<std::uint64_t>(plugin::host_address(run.scratch()));
      return std::bit_cast<Address>(rounded_up(scratch)) + storage.at;
    }
  }
}

Recordings::Addresses Program::addresses_of(const plugin::Run& run) const {
  Recordings::Addresses all{queue_of(run).fault_on_device, plugin::host_address(run.scratch())};
  for (const Storage& storage : storages_) {
    if (storage.kind == Storage::kInput || storage.kind == Storage::kOutput)
      all.push_back(start_of(storage, run));
  }
  return all;
}

void Program::enqueue(const Step& step, const plugin::Run& run) const {
  std::array<Address, 8> addresses{};
  for (std::size_t i = 0; i < step.places.size(); ++i) {
    if (const std::optional<Step::Place>& place = step.places[i])
      addresses.at(i) = start_of(storages_[place->storage], run) + place->offset;
  }
  step.enqueue(queue_of(run), addresses);
}

bool Program::may_replay(const plugin::Run& run) const {
  if (graphs_ == Graphs::kOff || run.is_traced()) return false;
  return graphs_ == Graphs::kOn || !gpu_.host_uses_cuda();
}

void Program::run(const plugin::Run& run) const {
  const bool replays = may_replay(run);
  const Gpu::Current current(gpu_);
  Queue& queue = queue_of(run);
  gpu_.send_held_copies(queue);
  if (replays) {
    const auto enqueue_all = [&] {
      for (const Step& step : steps_) enqueue(step, run);
    };
    if (const auto recording = recordings_.get(addresses_of(run), queue, enqueue_all)) {
      run.kernel("cuda_graph", STEPDOWN_NO_NODE, [&] { recording->replay(queue); });
      return;
    }
  }
  for (const Step& step : steps_) {
    run.kernel(step.name, step.node, [&] {
      enqueue(step, run);
      if (run.is_traced()) gpu_.wait(queue);
    });
  }
}

}  // namespace stepdown::cuda
