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
  const std::shared_ptr<Variants> variants = constants_.get(value.constant);
  std::erase_if(*variants, [](const auto& variant) { return variant.expired(); });
  for (const std::weak_ptr<Weight>& variant : *variants) {
    std::shared_ptr<Weight> weight = variant.lock();
    if (weight && weight->packing() == packing) return weight;
  }
  // Each weight keeps its constant's list alive.
  using Holder = std::pair<Weight, std::shared_ptr<Variants>>;
  const auto holder = std::make_shared<Holder>(Weight(value, packing), variants);
  std::shared_ptr<Weight> weight(holder, &holder->first);
  variants->push_back(weight);
  return weight;
}

}  // namespace stepdown::cpu
