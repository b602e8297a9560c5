#include "plugins/cuda/compiler/program.hpp"

#include <bit>
#include <cstring>

#include "common/axes.hpp"

namespace stepdown::cuda {
namespace {

std::uint64_t rounded_up(std::uint64_t bytes) {
  return (bytes + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
}

bool is_missing_weight(const Storage& storage) {
  return storage.weight && !storage.weight->address;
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

Program::Program(const Gpu& gpu, WeightMemory& weight_memory, std::vector<Storage> storages,
                 std::vector<Step> steps)
    : gpu_(gpu),
      weight_memory_(weight_memory),
      storages_(std::move(storages)),
      steps_(std::move(steps)) {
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
    if (is_missing_weight(storage)) bytes += rounded_up(storage.constant.bytes());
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
    weight_memory_.upload_and_wait(next, packed(storage, constants));
    uploaded.emplace_back(storage.weight.get(), next);
    next += rounded_up(storage.constant.bytes());
  }
  // Only now, or a failure would leave a few weights holding the whole piece.
  for (const auto& [weight, address] : uploaded) weight->address = {piece, address};
}

void Program::run(const plugin::Run& run) const {
  const auto scratch = std::bit_cast<Address>(
      rounded_up(std::bit_cast<std::uint64_t>(plugin::host_address(run.scratch()))));
  const auto start_of = [&](const Storage& storage) {
    switch (storage.kind) {
      case Storage::kInput: return plugin::host_address(run.input(storage.at));
      case Storage::kOutput: return plugin::host_address(run.output(storage.at));
      case Storage::kWeight: return storage.weight->address.get();
      default: return scratch + storage.at;
    }
  };
  const Gpu::Current current(gpu_);
  Queue& queue = *static_cast<Queue*>(run.queue());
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
