#include "plugins/cpu/compiler/program.hpp"

#include <set>

namespace stepdown::cpu {

Program::Program(int threads, Slices slices, std::vector<Storage> storages, std::vector<Step> steps)
    : threads_(threads),
      slices_(std::move(slices)),
      storages_(std::move(storages)),
      steps_(std::move(steps)) {
  std::vector<plugin::Lifetime> lifetimes(storages_.size());
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    for (const Place& place : steps_[step].places) {
      const Storage& storage = storages_[place.storage];
      if (storage.kind != Storage::kScratch) continue;
      plugin::Lifetime& lifetime = lifetimes[place.storage];
      const bool is_first_use = lifetime.bytes == 0;
      lifetime = {storage.bytes, is_first_use ? step : lifetime.first, step};
    }
  }
  scratch_ = plugin::plan_memory(lifetimes);
}

std::vector<Weight*> Program::unloaded_weights() const {
  std::vector<Weight*> weights;
  std::set<const Weight*> seen;
  for (const Storage& storage : storages_) {
    Weight* weight = storage.weight.get();
    if (weight != nullptr && weight->data() == nullptr && seen.insert(weight).second)
      weights.push_back(weight);
  }
  return weights;
}

plugin::Cost Program::cost() const {
  plugin::Cost cost{.scratch_bytes = scratch_.bytes * slices_.side_by_side};
  for (const Weight* weight : unloaded_weights()) cost.weight_bytes += weight->bytes();
  return cost;
}

void Program::prepare(const plugin::Constants& constants) {
  const ThreadScope scope(threads_);
  Weight::load(unloaded_weights(), constants);
}

void Program::run(const plugin::Run& run) const {
  const ThreadScope scope(threads_);
  try {
    if (slices_.side_by_side > 1) return run_side_by_side(run);
  } catch (const WorkersLost&) {
    // The host forked in its callback between two kernels. The child does all the slices again.
  }
  const std::atomic<bool> never_stopped = false;
  for (Size slice = 0; slice < slices_.count; ++slice) run_slice(run, slice, 0, never_stopped);
}

// Each thread takes the next slice until none is left. The first failure stops them all.
void Program::run_side_by_side(const plugin::Run& run) const {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> stopped = false;
  parallel_for(slices_.side_by_side, kMuchWork, [&](Size /*begin*/, Size /*end*/, int thread) {
    try {
      for (std::int64_t slice = next++; slice < slices_.count && !stopped; slice = next++)
        run_slice(run, slice, thread, stopped);
    } catch (...) {
      stopped = true;
      throw;
    }
  });
}

void Program::run_slice(const plugin::Run& run, std::int64_t slice, int thread,
                        const std::atomic<bool>& stopped) const {
  constexpr std::size_t kUsualPlaces = 8;
  std::vector<std::byte*> addresses;
  addresses.reserve(kUsualPlaces);
  for (const Step& step : steps_) {
    if (stopped) return;
    addresses.clear();
    for (const Place& place : step.places) addresses.push_back(address(place, run, slice, thread));
    if (thread == 0) {
      run.kernel(step.name.c_str(), step.node, [&] { step.kernel(addresses); });
    } else {
      step.kernel(addresses);
    }
  }
}

std::byte* Program::address(const Place& place, const plugin::Run& run, std::int64_t slice,
                            int thread) const {
  const Storage& storage = storages_[place.storage];
  switch (storage.kind) {
    case Storage::kInput:
      return plugin::host_address(run.input(storage.index)) +
             slice * slices_.input_bytes[storage.index] + place.offset;
    case Storage::kOutput:
      return plugin::host_address(run.output(storage.index)) +
             slice * slices_.output_bytes[storage.index] + place.offset;
    case Storage::kWeight: return storage.weight->data() + place.offset;
    case Storage::kScratch: break;
  }
  std::byte* threads_scratch = plugin::host_address(run.scratch()) + thread * scratch_.bytes;
  return threads_scratch + scratch_.offsets[place.storage] + place.offset;
}

}  // namespace stepdown::cpu
