#include "plugins/onednn/compiler.hpp"

#include <array>

#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

struct Blocking {
  Size block;
  std::array<Tag, 3> tags;  // For 1 to 3 spatial axes.
};

constexpr Blocking kBlockings[] = {{16, {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}},
                                   {8, {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c}},
                                   {4, {Tag::nCw4c, Tag::nChw4c, Tag::nCdhw4c}}};

// The stream and the memory objects are made for each run, since several threads may be in one
// program. The C function takes its arguments without the map that the C++ one needs.
void execute(const dnnl::primitive& primitive, const dnnl::engine& engine,
             const std::vector<Argument>& arguments, cpu::Addresses addresses) {
  constexpr std::size_t kMaxArguments = 6;
  std::array<dnnl::memory, kMaxArguments> memories;
  std::array<dnnl_exec_arg_t, kMaxArguments> bound{};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    memories.at(i) = dnnl::memory(arguments[i].desc, engine, addresses[i]);
    bound[i] = {arguments[i].role, memories[i].get()};
  }
  dnnl::stream stream(engine);
  const auto count = static_cast<int>(arguments.size());
  const dnnl_status_t status =
      dnnl_primitive_execute(primitive.get(), stream.get(), count, bound.data());
  dnnl::error::wrap_c_api(status, "could not execute a primitive");
  stream.wait();
}

}  // namespace

Desc desc_of(const Layout& layout) {
  for (const Blocking& blocking : kBlockings) {
    if (blocking.block == layout.block)
      return floats(layout.shape, blocking.tags.at(layout.shape.size() - 3));
  }
  return floats(layout.shape, layout.strides);
}

std::optional<Layout> layout_of(const Desc& desc, const Shape& shape) {
  std::vector<Layout> known{Layout::channels_last(shape), Layout::row_major(shape)};
  for (const Blocking& blocking : kBlockings)
    known.push_back(Layout::blocked(shape, blocking.block));
  for (Layout& layout : known) {
    if (desc_of(layout) == desc) return std::move(layout);
  }
  return std::nullopt;
}

void Compiler::add_primitive(const Description& description, std::vector<Argument> arguments) {
  const Desc scratchpad = description.scratchpad_desc();
  if (scratchpad.get_size() > 0)
    arguments.push_back({DNNL_ARG_SCRATCHPAD, scratchpad, scratch(scratchpad.get_size())});
  std::vector<Place> places;
  places.reserve(arguments.size());
  for (const Argument& argument : arguments) places.push_back(argument.place);

  auto kernel = [primitive = dnnl::primitive(description.get()), arguments = std::move(arguments),
                 &engine = library_.engine(), has_team = has_team_,
                 node = node()](cpu::Addresses at) {
    // This may be a thread of the pool, whose OpenMP settings are still the defaults.
    if (!has_team) use_no_openmp_team();
    try {
      execute(primitive, engine, arguments, at);
    } catch (const dnnl::error& error) {
      throw failure_of(error, node);
    }
  };
  add_kernel(description.impl_info_str(), std::move(places), std::move(kernel));
}

void Compiler::add_reorder(const Desc& from, Place source, const Desc& to, Place destination) {
  add_primitive(library_.reorder(from, to),
                {{DNNL_ARG_FROM, from, source}, {DNNL_ARG_TO, to, destination}});
}

cpu::Packing Compiler::reordering(const Desc& from, const Desc& to) {
  const auto pack = [&library = library_, from, to](const void* plain, void* packed) {
    const dnnl::engine& engine = library.engine();
    const Description reorder = library.reorder(from, to);
    const dnnl::memory source(from, engine, const_cast<void*>(plain));
    const dnnl::memory destination(to, engine, packed);
    const dnnl::memory scratchpad(reorder.scratchpad_desc(), engine);
    dnnl::stream stream(engine);
    dnnl::primitive(reorder.get())
        .execute(stream, {{DNNL_ARG_FROM, source},
                          {DNNL_ARG_TO, destination},
                          {DNNL_ARG_SCRATCHPAD, scratchpad}});
    stream.wait();
  };
  return {.name = "reordered",
          .sizes = {library_.number_of(from), library_.number_of(to)},
          .bytes = to.get_size(),
          .pack = pack};
}

Place Compiler::reordered(const plugin::Value& value, const Desc& from, const Desc& to) {
  if (value.constant != 0) return packed(value, reordering(from, to));
  const Place plain = row_major(value).place;
  if (from == to) return plain;
  const Place place = scratch(to.get_size());
  add_reorder(from, plain, to, place);
  return place;
}

View Compiler::lower(const Group& group) { return onednn::lower(*this, group); }

void Compiler::copy_blocked(const View& from, const View& to) {
  // oneDNN takes no strides that are 0 or negative, so such a side goes by way of a dense copy.
  if (!from.layout.is_dense()) return copy(dense(from), to);
  if (!to.layout.is_dense()) return copy(unblocked(from), to);
  // An axis of size 1 may still have any stride.
  const auto tidy_desc = [](const Layout& layout) {
    return desc_of(layout.is_blocked() ? layout : Layout::ordered(layout.shape, layout.order()));
  };
  add_reorder(tidy_desc(from.layout), from.place, tidy_desc(to.layout), to.place);
}

}  // namespace stepdown::onednn
