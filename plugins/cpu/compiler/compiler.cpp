#include "plugins/cpu/compiler/compiler.hpp"

#include <cstring>

#include "common/numbers.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
namespace {

// Elements are moved as bytes: their real type is not the integer that stands in for it.
template <std::size_t Width>
void copy_row(const Row& row) {
  if (row.step[0] == 1 && row.step[1] == 1) {
    std::memcpy(row.data[0], row.data[1], static_cast<std::size_t>(row.count) * Width);
    return;
  }
  const Row local = row;
  constexpr auto kWidth = static_cast<std::int64_t>(Width);
  for (std::int64_t i = 0; i < local.count; ++i) {
    std::memcpy(local.data[0] + i * local.step[0] * kWidth,
                local.data[1] + i * local.step[1] * kWidth, Width);
  }
}

template <class To, class From>
void convert_row(const Row& row) {
  To* to = row.as<To>(0);
  const From* from = row.as<From>(1);
  for (std::int64_t i = 0, count = row.count; i < count; ++i) {
    to[i * row.step[0]] = plugin::convert<To>(from[i * row.step[1]]);
  }
}

}  // namespace

std::unique_ptr<Program> Compiler::compile(const plugin::Subgraph& subgraph, Slices slices) {
  side_by_side_ = slices.side_by_side;
  for (const plugin::Node& node : subgraph.nodes) {
    for (const plugin::Value& input : node.inputs) ++reads_left_[input.id];
  }
  for (const plugin::Value& output : subgraph.outputs) ++reads_left_[output.id];
  for (std::size_t i = 0; i < subgraph.inputs.size(); ++i) {
    const plugin::Value& input = subgraph.inputs[i];
    bind(input, {add_storage({Storage::kInput, i}), input.type, Layout::row_major(input.shape)});
  }
  try {
    for (const Group& group : fuse(subgraph, kernels_ != nullptr)) {
      node_ = group.head->id();
      bind(group.result(), lower(*this, group));
      for (const plugin::Node* node : group.nodes) {
        for (const plugin::Value& input : node->inputs) --reads_left_[input.id];
      }
    }
    for (std::size_t i = 0; i < subgraph.outputs.size(); ++i) deliver(subgraph.outputs[i], i);
  } catch (const dnnl::error& error) {
    throw failure_of(error, node_);
  }
  return std::make_unique<Program>(library_, threads_, std::move(slices), std::move(storages_),
                                   std::move(steps_));
}

View Compiler::view(const plugin::Value& value) {
  if (!views_.contains(value.id)) {
    const Place place = add_storage({.kind = Storage::kWeight, .weight = weights_.get(value, {})});
    bind(value, {place, value.type, Layout::row_major(value.shape)});
  }
  return views_.at(value.id).front();
}

View Compiler::strided(const plugin::Value& value) {
  View own = view(value);
  if (own.layout.block == 0) return own;
  for (const View& other : views_.at(value.id)) {
    if (other.layout.block == 0) return other;
  }
  return view(value, Layout::channels_last(value.shape));
}

View Compiler::view(const plugin::Value& value, const Layout& layout) {
  const View own = view(value);
  for (const View& other : views_.at(value.id)) {
    if (other.layout.same_as(layout)) return other.with(layout);
  }
  View made = converted(own, layout);
  bind(value, made);
  return made;
}

Place Compiler::packed(const plugin::Value& value, const Repacking& packing) {
  if (value.constant != 0)
    return add_storage({.kind = Storage::kWeight, .weight = weights_.get(value, packing)});
  const Place plain = view(value, Layout::row_major(value.shape)).place;
  const Place place = add_storage({.bytes = packing.bytes});
  add_kernel("pack", {plain, place},
             [pack = packing.pack](std::span<std::byte* const> data, dnnl::stream& /*stream*/) {
               pack(reinterpret_cast<const float*>(data[0]), reinterpret_cast<float*>(data[1]));
             });
  return place;
}

Place Compiler::packed(const plugin::Value& value, const Reordering& packing) {
  if (value.constant != 0) {
    return add_storage({.kind = Storage::kWeight, .weight = weights_.get(value, packing)});
  }
  const Place plain = view(value, Layout::row_major(value.shape)).place;
  if (packing.from == packing.to) return plain;
  const Place place = add_storage({.bytes = packing.to.get_size()});
  add_primitive(library_.reorder(packing.from, packing.to),
                {{DNNL_ARG_FROM, packing.from, plain}, {DNNL_ARG_TO, packing.to, place}});
  return place;
}

View Compiler::allocate(Type type, Layout layout) {
  const auto count = static_cast<std::uint64_t>(layout.stored_count());
  return {add_storage({.bytes = count * type_info(type).bytes}), type, std::move(layout)};
}

View Compiler::converted(const View& view, const Layout& layout) {
  if (view.layout.same_as(layout)) return view.with(layout);
  View made = allocate(view.type, layout);
  copy(view, made);
  return made;
}

View Compiler::converted(const View& view, Type type) {
  if (view.type == type) return view;
  const View from =
      view.layout.block == 0 ? view : converted(view, Layout::channels_last(view.shape()));
  View to = allocate(type, Layout::ordered(from.shape(), from.layout.order()));
  const RowKernel kernel = plugin::visit_type(type, [&]<class To>(To /*zero*/) {
    return plugin::visit_type(
        from.type, []<class From>(From /*zero*/) -> RowKernel { return convert_row<To, From>; });
  });
  add_loop("convert", kernel, {to, from});
  return to;
}

void Compiler::copy(const View& from, const View& to) {
  if (from.layout.block == 0 && to.layout.block == 0) {
    const RowKernel kernel = visit_width(
        to.width(), []<class T>(T /*zero*/) -> RowKernel { return copy_row<sizeof(T)>; });
    return add_loop("copy", kernel, {to, from});
  }
  // oneDNN takes no strides that are 0 or negative.
  if (!from.layout.is_dense()) return copy(converted(from, Layout::row_major(from.shape())), to);
  if (!to.layout.is_dense()) return copy(converted(from, Layout::channels_last(from.shape())), to);
  const auto desc = [](const Layout& layout) {
    return layout.block != 0 ? layout.desc() : Layout::ordered(layout.shape, layout.order()).desc();
  };
  add_primitive(
      library_.reorder(desc(from.layout), desc(to.layout)),
      {{DNNL_ARG_FROM, desc(from.layout), from.place}, {DNNL_ARG_TO, desc(to.layout), to.place}});
}

bool Compiler::may_overwrite(const plugin::Value& value, const View& view) const {
  const std::vector<std::uint64_t>& tenants = tenants_[view.place.storage];
  return storages_[view.place.storage].kind == Storage::kScratch &&
         std::all_of(tenants.begin(), tenants.end(), [&](std::uint64_t tenant) {
           return reads_left_.at(tenant) == (tenant == value.id ? 1 : 0);
         });
}

void Compiler::add_kernel(std::string name, std::vector<Place> places, Kernel kernel) {
  steps_.push_back({std::move(name), node_, std::move(places), std::move(kernel)});
}

void Compiler::add_primitive(const Description& description, std::vector<Argument> arguments) {
  if (const Desc pad = description.scratchpad_desc(); pad.get_size() > 0) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, pad, add_storage({.bytes = pad.get_size()})});
  }
  std::vector<Place> places;
  places.reserve(arguments.size());
  for (const Argument& argument : arguments) places.push_back(argument.place);
  // Memory objects are made for each run, since several threads may be in one program.
  auto kernel = [primitive = dnnl::primitive(description.get()), arguments = std::move(arguments),
                 &engine = library_.engine()](std::span<std::byte* const> data,
                                              dnnl::stream& stream) {
    constexpr std::size_t kMaxArguments = 6;
    if (!stream) stream = dnnl::stream(engine);
    std::array<dnnl::memory, kMaxArguments> memories;
    std::array<dnnl_exec_arg_t, kMaxArguments> bound{};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      memories.at(i) = dnnl::memory(arguments[i].desc, engine, data[i]);
      bound[i] = {arguments[i].role, memories[i].get()};
    }
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                               bound.data()),
        "could not execute a primitive");
    stream.wait();
  };
  add_kernel(description.impl_info_str(), std::move(places), std::move(kernel));
}

void Compiler::add_loop(std::string name, RowKernel kernel, const std::vector<View>& operands,
                        Row row) {
  std::vector<Place> places;
  places.reserve(operands.size());
  for (const View& operand : operands) places.push_back(operand.place);
  add_kernel(std::move(name), std::move(places),
             [loop = Loop(operands), kernel, row](std::span<std::byte* const> data, dnnl::stream&) {
               loop.run(kernel, data, row);
             });
}

Place Compiler::add_storage(Storage storage) {
  storages_.push_back(std::move(storage));
  tenants_.emplace_back();
  return {storages_.size() - 1};
}

void Compiler::bind(const plugin::Value& value, const View& view) {
  views_[value.id].push_back(view);
  std::vector<std::uint64_t>& tenants = tenants_[view.place.storage];
  std::erase_if(tenants, [&](std::uint64_t tenant) { return reads_left_[tenant] == 0; });
  tenants.push_back(value.id);
}

void Compiler::deliver(const plugin::Value& value, std::size_t index) {
  node_ = value.id;
  const View own = view(value);
  Storage& storage = storages_[own.place.storage];
  // If it already lies as the caller wants it, let its kernel write straight to the output.
  if (storage.kind == Storage::kScratch && storage.bytes == value.bytes() &&
      own.layout.is_row_major()) {
    storage = {Storage::kOutput, index};
    return;
  }
  copy(own, {add_storage({Storage::kOutput, index}), value.type, Layout::row_major(value.shape)});
}

}  // namespace stepdown::onednn
