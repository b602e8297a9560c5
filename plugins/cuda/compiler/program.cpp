#include "plugins/cuda/compiler/program.hpp"

#include <bit>
#include <cstring>

#include "common/axes.hpp"

namespace stepdown::cuda {
namespace {

std::uint64_t rounded_up(std::uint64_t bytes) {
  return (bytes + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
}

std::vector<std::byte> packed(const Storage& storage, const plugin::Constants& constants) {
  const plugin::Value& value = storage.constant;
  std::vector<std::byte> plain(value.bytes());
  constants.read(value, plain.data());
  const View view{0, 0, value.type, value.shape, plugin::dense_strides(value.shape)};
  if (view.is_dense_in(storage.order)) return plain;
  const Indexer source = view.select(storage.order).indexer();
  const Index width = view.width();
  std::vector<std::byte> moved(plain.size());
  for (Index i = 0, count = value.count(); i < count; ++i) {
    std::copy_n(plain.data() + source(i) * width, width, moved.data() + i * width);
  }
  return moved;
}

}  // namespace

Weight::~Weight() {
  if (address != nullptr) gpu->release(address);
}

Program::Program(const Gpu& gpu, std::vector<Storage> storages, std::vector<Step> steps)
    : gpu_(gpu), storages_(std::move(storages)), steps_(std::move(steps)) {
  std::vector<plugin::Lifetime> lifetimes;
  for (const Storage& storage : storages_) {
    plugin::Lifetime& lifetime = lifetimes.emplace_back(storage.lifetime);
    lifetime.bytes = storage.kind == Storage::kScratch ? rounded_up(lifetime.bytes) : 0;
    if (storage.weight && storage.weight->address == nullptr) {
      cost_.weight_bytes += rounded_up(storage.constant.bytes());
    }
  }
  const plugin::MemoryPlan plan = plugin::plan_memory(lifetimes);
  for (std::size_t i = 0; i < storages_.size(); ++i) {
    if (storages_[i].kind == Storage::kScratch) storages_[i].at = plan.offsets[i];
  }
  cost_.scratch_bytes = plan.bytes == 0 ? 0 : plan.bytes + kDeviceAlignment;
}

void Program::prepare(const plugin::Constants& constants) {
  const auto destroy = [this](Queue* queue) { gpu_.destroy_queue(queue); };
  std::unique_ptr<Queue, decltype(destroy)> queue(nullptr, destroy);
  for (const Storage& storage : storages_) {
    if (!storage.weight || storage.weight->address != nullptr) continue;
    if (!queue) queue.reset(gpu_.create_queue());
    std::vector<std::byte> bytes = packed(storage, constants);
    Weight fresh;
    fresh.gpu = storage.weight->gpu = &gpu_;
    fresh.address = gpu_.allocate(bytes.size());
    gpu_.copy(*queue, STEPDOWN_HOST_TO_DEVICE, fresh.address, bytes.data(), bytes.size());
    gpu_.wait(*queue);
    storage.weight->address = std::exchange(fresh.address, nullptr);
  }
}

void Program::run(const plugin::Run& run) const {
  const auto scratch = std::bit_cast<Address>(
      rounded_up(std::bit_cast<std::uint64_t>(plugin::host_address(run.scratch()))));
  const auto start_of = [&](const Storage& storage) {
    switch (storage.kind) {
      case Storage::kInput: return plugin::host_address(run.input(storage.at));
      case Storage::kOutput: return plugin::host_address(run.output(storage.at));
      case Storage::kWeight: return storage.weight->address;
      default: return scratch + storage.at;
    }
  };
  const Gpu::Current current(gpu_);
  const Queue& queue = *static_cast<const Queue*>(run.queue());
  std::array<Address, 8> addresses{};
  for (const Step& step : steps_) {
    for (std::size_t i = 0; i < step.places.size(); ++i) {
      addresses.at(i) = start_of(storages_[step.places[i].first]) + step.places[i].second;
    }
    run.kernel(step.name, step.node, [&] {
      step.enqueue(queue, addresses);
      if (run.is_traced()) gpu_.wait(queue);
    });
  }
}

}  // namespace stepdown::cuda
