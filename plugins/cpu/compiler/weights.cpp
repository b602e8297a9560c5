#include "plugins/cpu/compiler/weights.hpp"

#include "plugins/cpu/system/system.hpp"

namespace stepdown::cpu {

Packing float_packing(std::string name, Shape sizes, std::int64_t count,
                      std::function<void(const float* plain, float* packed)> pack) {
  return {.name = std::move(name),
          .sizes = std::move(sizes),
          .bytes = count * sizeof(float),
          .pack = [pack = std::move(pack)](const void* plain, void* packed) {
            pack(static_cast<const float*>(plain), static_cast<float*>(packed));
          }};
}

void Weight::load(const std::vector<Weight*>& weights, const plugin::Constants& constants) {
  std::uint64_t block_bytes = 0;
  std::uint64_t staging_bytes = 0;
  for (const Weight* weight : weights) {
    block_bytes += plugin::aligned_size(weight->bytes());
    if (weight->packing_.pack) staging_bytes = std::max(staging_bytes, weight->value_.bytes());
  }
  const std::shared_ptr<std::byte> block = allocate_large(block_bytes);
  const std::shared_ptr<std::byte> staging = allocate_large(staging_bytes);

  std::byte* next = block.get();
  for (Weight* weight : weights) {
    if (weight->packing_.pack) {
      constants.read(weight->value_, staging.get());
      weight->packing_.pack(staging.get(), next);
    } else {
      constants.read(weight->value_, next);
    }
    weight->data_ = {block, next};
    next += plugin::aligned_size(weight->bytes());
  }
}

std::shared_ptr<Weight> WeightStore::get(const plugin::Value& value, const Packing& packing) {
  const auto [first, end] = by_constant_.equal_range(value.constant);
  for (auto variant = first; variant != end; ++variant) {
    std::shared_ptr<Weight> weight = variant->second.lock();
    if (weight && weight->packing() == packing) return weight;
  }
  if (by_constant_.size() >= sweep_at_) {
    constexpr std::size_t kFewWeights = 64;
    std::erase_if(by_constant_, [](const auto& variant) { return variant.second.expired(); });
    sweep_at_ = 2 * by_constant_.size() + kFewWeights;
  }
  auto weight = std::make_shared<Weight>(value, packing);
  by_constant_.emplace(value.constant, weight);
  return weight;
}

}  // namespace stepdown::cpu
