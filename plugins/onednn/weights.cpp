#include "plugins/onednn/weights.hpp"

namespace stepdown::onednn {

void Weight::load(const Library& library, const plugin::Constants& constants) {
  if (data_) return;
  plugin::HostBytes plain = plugin::allocate_host(value_.bytes());
  constants.read(value_, plain.get());
  if (!packing_) {
    data_ = std::move(plain);
    return;
  }
  plugin::HostBytes packed = plugin::allocate_host(bytes());
  const dnnl::engine& engine = library.engine();
  const Description reorder = library.reorder(packing_->from, packing_->to);
  dnnl::stream stream(engine);
  dnnl::primitive(reorder.get())
      .execute(stream, {{DNNL_ARG_FROM, dnnl::memory(packing_->from, engine, plain.get())},
                        {DNNL_ARG_TO, dnnl::memory(packing_->to, engine, packed.get())},
                        {DNNL_ARG_SCRATCHPAD, dnnl::memory(reorder.scratchpad_desc(), engine)}});
  stream.wait();
  data_ = std::move(packed);
}

std::shared_ptr<Weight> WeightStore::get(const plugin::Value& value,
                                         const std::optional<Packing>& packing) {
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
