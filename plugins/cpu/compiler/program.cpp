#include "plugins/cpu/compiler/program.hpp"

#include <set>

#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {

Program::Program(const Library& library, Threads threads, Slices slices,
                 std::vector<Storage> storages, std::vector<Step> steps)
    : library_(library),
      threads_(threads),
      slices_(std::move(slices)),
      storages_(std::move(storages)),
      steps_(std::move(steps)) {
  std::vector<plugin::Lifetime> lifetimes(storages_.size());
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    for (const Place& place : steps_[step].places) {
      const Storage& storage = storages_[place.storage];
      if (storage.kind != Storage::kScratch) continue;
      plugin::Lifetime& lifetime = lifetimes[place.storage];
      lifetime = {storage.bytes, lifetime.bytes == 0 ? step : lifetime.first, step};
    }
  }
  scratch_ = plugin::plan_memory(lifetimes);
}

std::vector<Weight*> Program::unloaded() const {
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
  for (const Weight* weight : unloaded()) cost.weight_bytes += weight->bytes();
  return cost;
}

void Program::prepare(const plugin::Constants& constants) {
  try {
    with_openmp_team(threads_, [&] { Weight::load(unloaded(), library_, constants); });
  } catch (const dnnl::error& error) {
    throw failure_of(error, STEPDOWN_NO_NODE);
  }
}

void Program::run(const plugin::Run& run) const {
  with_openmp_team(threads_, [this, &run] {
    if (slices_.side_by_side > 1) return run_side_by_side(run);
    for (std::int64_t slice = 0; slice < slices_.count; ++slice) run_slice(run, slice, 0, false);
  });
}

void Program::run_side_by_side(const plugin::Run& run) const {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> stopped = false;
  std::exception_ptr failure;
  parallel_for(slices_.side_by_side, INT32_MAX, [&](std::int64_t, std::int64_t, int thread) {
    try {
      for (std::int64_t slice = next++; slice < slices_.count && !stopped; slice = next++)
        run_slice(run, slice, thread, stopped);
    } catch (...) {
      if (!stopped.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Program::run_slice(const plugin::Run& run, std::int64_t slice, int thread,
                        const std::atomic<bool>& stopped) const {
  std::uint64_t node = STEPDOWN_NO_NODE;
  try {
    dnnl::stream stream;  // The first primitive makes it.
    std::vector<std::byte*> data;
    data.reserve(8);
    for (const Step& step : steps_) {
      if (stopped) return;
      node = step.node;
      data.clear();
      for (const Place& place : step.places) data.push_back(address(place, run, slice, thread));
      const auto kernel = [&] { step.kernel(data, stream); };
      thread == 0 ? run.kernel(step.name.c_str(), node, kernel) : kernel();
    }
  } catch (const dnnl::error& error) {
    throw failure_of(error, node);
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
    default:
      return plugin::host_address(run.scratch()) + thread * scratch_.bytes +
             scratch_.offsets[place.storage] + place.offset;
  }
}

}  // namespace stepdown::onednn
