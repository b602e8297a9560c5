#include "plugins/cpu/compiler/compiler.hpp"

#include <map>

#include "plugins/cpu/compiler/conversions.hpp"
#include "plugins/cpu/compiler/copies.hpp"

namespace stepdown::cpu {

std::unique_ptr<Program> Compiler::compile(const plugin::Subgraph& subgraph,
                                           const std::vector<Group>& groups, Slices slices) {
  side_by_side_ = slices.side_by_side;
  const std::size_t about_all_values = 2 * subgraph.nodes.size();
  views_.reserve(about_all_values);
  reads_left_.reserve(about_all_values);
  aliases_.reserve(about_all_values);
  storages_.reserve(about_all_values);
  steps_.reserve(groups.size());
  for (const plugin::Node& node : subgraph.nodes) {
    for (const plugin::Value& input : node.inputs) ++reads_left_[input.id];
  }
  std::multimap<std::uint64_t, std::size_t> undelivered;  // The outputs' positions, by their ids.
  for (std::size_t i = 0; i < subgraph.outputs.size(); ++i) {
    ++reads_left_[subgraph.outputs[i].id];
    undelivered.emplace(subgraph.outputs[i].id, i);
  }

  for (std::size_t i = 0; i < subgraph.inputs.size(); ++i) {
    const plugin::Value& input = subgraph.inputs[i];
    const Place place = add_storage({Storage::kInput, i});
    bind(input, {place, input.type, Layout::row_major(input.shape)});
  }
  for (const Group& group : groups) {
    node_ = group.head->id();
    bind(group.result(), lower(group));
    for (const plugin::Node* node : group.nodes) {
      for (const plugin::Value& input : node->inputs) --reads_left_[input.id];
    }
    // At once, since an output that is a part of something larger would keep all of that alive.
    const auto [first, end] = undelivered.equal_range(group.result().id);
    for (auto output = first; output != end; ++output) deliver(group.result(), output->second);
    undelivered.erase(first, end);
  }
  for (const auto& [id, index] : undelivered) deliver(subgraph.outputs[index], index);
  return std::make_unique<Program>(threads_, std::move(slices), std::move(storages_),
                                   std::move(steps_));
}

const std::pmr::vector<View>& Compiler::views_of(const plugin::Value& value) {
  const std::pmr::vector<View>& views = views_[value.id];
  if (!views.empty()) return views;
  const Place place = add_storage({.kind = Storage::kWeight, .weight = weights_.get(value, {})});
  bind(value, {place, value.type, Layout::row_major(value.shape)});
  return views;
}

View Compiler::view(const plugin::Value& value) { return views_of(value).front(); }

View Compiler::view(const plugin::Value& value, Layout layout) {
  const std::pmr::vector<View>& views = views_of(value);
  for (const View& known : views) {
    if (known.layout.same_as(layout)) return known.with(std::move(layout));
  }
  View conversion = converted(views.front(), layout);
  bind(value, conversion);
  return conversion;
}

View Compiler::row_major(const plugin::Value& value) {
  return view(value, Layout::row_major(value.shape));
}

View Compiler::channels_last(const plugin::Value& value) {
  return view(value, Layout::channels_last(value.shape));
}

Place Compiler::packed(const plugin::Value& value, const Packing& packing) {
  if (value.constant != 0)
    return add_storage({.kind = Storage::kWeight, .weight = weights_.get(value, packing)});
  const Place plain = row_major(value).place;
  const Place place = scratch(packing.bytes);
  add_kernel("pack", {plain, place}, [pack = packing.pack](Addresses at) { pack(at[0], at[1]); });
  return place;
}

View Compiler::allocate(Type type, Layout layout) {
  const auto count = static_cast<std::uint64_t>(layout.count());
  return {scratch(count * type_info(type).bytes), type, std::move(layout)};
}

View Compiler::converted(const View& view, const Layout& layout) {
  if (view.layout.same_as(layout)) return view.with(layout);
  View made = allocate(view.type, layout);
  copy(view, made);
  return made;
}

View Compiler::converted(View from, Type type) {
  if (from.type == type) return from;
  View to = allocate(type, Layout::ordered(from.shape(), from.layout.order()));
  // The fast kernel for float16 takes only dense views.
  if (from.type == STEPDOWN_FLOAT16 && !from.layout.is_dense()) from = converted(from, to.layout);
  add_kernel("convert", {to.place, from.place}, conversion_kernel(functions_, from, to));
  return to;
}

View Compiler::dense(const View& view) {
  return view.layout.is_dense() ? view : converted(view, Layout::row_major(view.shape()));
}

void Compiler::copy(const View& from, const View& to, const char* name) {
  add_kernel(name, {to.place, from.place}, copy_kernel(functions_, from, to));
}

bool Compiler::may_overwrite(const plugin::Value& value, const View& view) const {
  if (storages_[view.place.storage].kind != Storage::kScratch) return false;
  // No read of any value in that storage is left, but for this group's one.
  return std::ranges::all_of(aliases_[view.place.storage], [&](std::uint64_t alias) {
    return reads_left_.at(alias) == (alias == value.id ? 1 : 0);
  });
}

bool Compiler::may_replace(const plugin::Value& value, const View& view) const {
  // A part would keep the whole alive, and could not become an output.
  const auto bytes = static_cast<std::uint64_t>(view.layout.count() * view.width());
  return storages_[view.place.storage].bytes == bytes && may_overwrite(value, view);
}

View Compiler::room_for_result(const plugin::Value& value, const View& view) {
  return may_replace(value, view) ? view : allocate(view.type, view.layout);
}

void Compiler::add_kernel(std::string name, std::vector<Place> places, Kernel kernel) {
  steps_.push_back({std::move(name), node_, std::move(places), std::move(kernel)});
}

void Compiler::add_loop(const char* name, RowKernel kernel, std::span<const View> operands,
                        Row row) {
  std::vector<Place> places;
  places.reserve(operands.size());
  for (const View& operand : operands) places.push_back(operand.place);
  add_kernel(name, std::move(places),
             [loop = Loop(operands), kernel, row](Addresses at) { loop.run(kernel, at, row); });
}

Place Compiler::add_storage(Storage storage) {
  storages_.push_back(std::move(storage));
  aliases_.emplace_back();
  return {storages_.size() - 1};
}

void Compiler::bind(const plugin::Value& value, View view) {
  std::pmr::vector<std::uint64_t>& aliases = aliases_[view.place.storage];
  std::erase_if(aliases, [&](std::uint64_t alias) { return reads_left_[alias] == 0; });
  aliases.push_back(value.id);
  views_[value.id].push_back(std::move(view));
}

void Compiler::deliver(const plugin::Value& value, std::size_t index) {
  node_ = value.id;
  const View result = view(value);
  Storage& storage = storages_[result.place.storage];
  // If it already lies as the caller wants it, let its kernel write straight to the output.
  if (storage.kind == Storage::kScratch && storage.bytes == value.bytes() &&
      result.layout.is_row_major()) {
    storage = {Storage::kOutput, index};
    return;
  }
  const Place output = add_storage({Storage::kOutput, index});
  copy(result, {output, value.type, Layout::row_major(value.shape)});
}

}  // namespace stepdown::cpu
