#include "plugins/cpu/compiler/weights.hpp"

#include "plugins/cpu/system/system.hpp"

namespace stepdown::onednn {

std::uint64_t Weight::bytes() const {
  if (const auto* reordering = std::get_if<Reordering>(&packing_)) return reordering->to.get_size();
  if (const auto* rearranging = std::get_if<Repacking>(&packing_)) return rearranging->bytes;
  return value_.bytes();
}

void Weight::load(const std::vector<Weight*>& weights, const Library& library,
                  const plugin::Constants& constants) {
  std::uint64_t total = 0;
  std::uint64_t largest = 0;
  for (const Weight* each : weights) {
    total += plugin::aligned_size(each->bytes());
    if (each->packing_.index() != 0) largest = std::max(largest, each->value_.bytes());
  }
  const std::shared_ptr<std::byte> block = allocate_large(total);
  const std::shared_ptr<std::byte> plain = allocate_large(largest);
  std::byte* next = block.get();
  for (Weight* each : weights) {
    constants.read(each->value_, each->packing_.index() == 0 ? next : plain.get());
    each->pack(library, plain.get(), next);
    each->data_ = {block, next};
    next += plugin::aligned_size(each->bytes());
  }
}

void Weight::pack(const Library& library, std::byte* plain, std::byte* packed) const {
  if (const auto* own = std::get_if<Repacking>(&packing_))
    own->pack(reinterpret_cast<float*>(plain), reinterpret_cast<float*>(packed));
  const auto* reordering = std::get_if<Reordering>(&packing_);
  if (reordering == nullptr) return;
  if (reordering->part != Reordering::kWhole) {
    for (std::int8_t& each : std::span(reinterpret_cast<std::int8_t*>(plain), value_.bytes())) {
      each = static_cast<std::int8_t>(reordering->part == Reordering::kLowerHalf ? each / 2
                                                                                 : each - each / 2);
    }
  }
  const dnnl::engine& engine = library.engine();
  const Description reorder = library.reorder(reordering->from, reordering->to);
  dnnl::stream stream(engine);
  dnnl::primitive(reorder.get())
      .execute(stream, {{DNNL_ARG_FROM, dnnl::memory(reordering->from, engine, plain)},
                        {DNNL_ARG_TO, dnnl::memory(reordering->to, engine, packed)},
                        {DNNL_ARG_SCRATCHPAD, dnnl::memory(reorder.scratchpad_desc(), engine)}});
  stream.wait();
}

std::shared_ptr<Weight> WeightStore::get(const plugin::Value& value, const Packing& packing) {
  const std::shared_ptr<Layouts> layouts = constants_.get(value.constant);
  std::erase_if(*layouts, [](const auto& layout) { return layout.expired(); });
  for (const std::weak_ptr<Weight>& layout : *layouts) {
    std::shared_ptr<Weight> weight = layout.lock();
    if (weight && weight->packing() == packing) return weight;
  }
  // Each weight keeps its constant's list alive.
  using Holder = std::pair<Weight, std::shared_ptr<Layouts>>;
  const auto holder = std::make_shared<Holder>(Weight(value, packing), layouts);
  std::shared_ptr<Weight> weight(holder, &holder->first);
  layouts->push_back(weight);
  return weight;
}

}  // namespace stepdown::onednn
