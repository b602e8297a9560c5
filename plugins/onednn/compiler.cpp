#include "plugins/onednn/compiler.hpp"

#include <array>

#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/openmp.hpp"
#include "plugins/onednn/pieces.hpp"

namespace stepdown::onednn {
namespace {

// A Call, ready to be made. Its addresses are a run of its step's.
class BoundCall {
 public:
  // Adds the call's places to the step's.
  BoundCall(const Call& call, std::vector<Place>& places)
      : primitive_(create_primitive(call.description)),
        arguments_(call.arguments),
        scratchpad_(call.description.scratchpad_desc()),
        first_place_(places.size()) {
    for (const Argument& argument : arguments_) places.push_back(argument.place);
  }

  // The stream and the memory objects are made for each run, since several threads may be in one
  // program. The C function takes its arguments without the map that the C++ one needs.
  void execute(const dnnl::engine& engine, cpu::Addresses at, std::byte* scratchpad) const {
    constexpr std::size_t kMaxArguments = 6;
    std::array<dnnl::memory, kMaxArguments> memories;
    std::array<dnnl_exec_arg_t, kMaxArguments> bound{};
    std::size_t count = 0;
    const auto bind = [&](int role, const Desc& desc, std::byte* address) {
      memories.at(count) = dnnl::memory(desc, engine, address);
      bound[count] = {role, memories[count].get()};
      ++count;
    };
    for (std::size_t i = 0; i < arguments_.size(); ++i)
      bind(arguments_[i].role, arguments_[i].desc, at[first_place_ + i]);
    if (scratchpad_.get_size() > 0) bind(DNNL_ARG_SCRATCHPAD, scratchpad_, scratchpad);

    dnnl::stream stream(engine);
    const dnnl_status_t status = dnnl_primitive_execute(primitive_.get(), stream.get(),
                                                        static_cast<int>(count), bound.data());
    dnnl::error::wrap_c_api(status, "could not execute a primitive");
    stream.wait();
  }

 private:
  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;
  Desc scratchpad_;
  std::size_t first_place_;
};

}  // namespace

Desc desc_of(const Layout& layout) { return floats(layout.shape, layout.strides); }

void Compiler::add_pieces(const std::vector<Piece>& pieces) {
  has_primitives_ = true;
  std::uint64_t scratchpad_bytes = plugin::aligned_size(1);  // Of each thread.
  std::vector<Place> places;
  std::vector<std::vector<BoundCall>> bound(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    for (const Call& call : pieces[i]) {
      bound[i].emplace_back(call, places);
      const std::uint64_t bytes = call.description.scratchpad_desc().get_size();
      scratchpad_bytes = std::max(scratchpad_bytes, plugin::aligned_size(bytes));
    }
  }
  places.push_back(scratch(scratchpad_bytes * std::min<std::size_t>(threads(), pieces.size())));

  auto kernel = [bound = std::move(bound), scratchpad_bytes, &engine = library_.engine(),
                 node = node()](cpu::Addresses at) {
    cpu::parallel_for(std::ssize(bound), cpu::kMuchWork, [&](Size begin, Size end, int thread) {
      const SingleThreaded single_threaded;
      std::byte* scratchpad = at.back() + thread * scratchpad_bytes;
      try {
        for (Size piece = begin; piece < end; ++piece) {
          for (const BoundCall& call : bound[piece]) call.execute(engine, at, scratchpad);
        }
      } catch (const dnnl::error& error) {
        throw failure_of(error, node);
      }
    });
  };
  add_kernel(pieces[0][0].description.impl_info_str(), std::move(places), std::move(kernel));
}

Call Compiler::reorder_call(const Desc& from, Place source, const Desc& to,
                            Place destination) const {
  return {library_.reorder(from, to),
          {{DNNL_ARG_FROM, from, source}, {DNNL_ARG_TO, to, destination}}};
}

// In runs of the first axis, if the blocks of both layouts allow that.
void Compiler::add_reorder(const Desc& from, Place source, const Desc& to, Place destination) {
  constexpr Size kLargestBlock = 64;
  const Shape shape = shape_of(from);
  const Size count = std::clamp<Size>(element_count(shape) / cpu::kMinPieceWork, 1, threads());
  const std::vector<cpu::Range> runs = cut_evenly(shape[0], count, kLargestBlock);
  const auto add_whole = [&] { add_pieces({{reorder_call(from, source, to, destination)}}); };
  const bool is_padded = to.get_size() != from.get_size();
  if (runs.size() == 1 || is_padded) return add_whole();

  std::vector<Piece> pieces;
  for (const cpu::Range run : runs) {
    Shape starts(shape.size(), 0);
    Shape sizes = shape;
    starts[0] = run.begin;
    sizes[0] = run.size();
    const Desc part_from = from.submemory_desc(sizes, starts, /*allow_empty=*/true);
    const Desc part_to = to.submemory_desc(sizes, starts, /*allow_empty=*/true);
    if (!part_from || !part_to) return add_whole();  // In oneDNN 3, is_zero() would throw.
    pieces.push_back({reorder_call(part_from, source, part_to, destination)});
  }
  add_pieces(pieces);
}

cpu::Packing Compiler::reordering(const Desc& from, const Desc& to) {
  const auto pack = [&library = library_, from, to](const void* plain, void* packed) {
    const dnnl::engine& engine = library.engine();
    const Description reorder = library.reorder(from, to);
    const dnnl::memory source(from, engine, const_cast<void*>(plain));
    const dnnl::memory destination(to, engine, packed);
    const dnnl::memory scratchpad(reorder.scratchpad_desc(), engine);
    dnnl::stream stream(engine);
    create_primitive(reorder).execute(
        stream,
        {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, destination}, {DNNL_ARG_SCRATCHPAD, scratchpad}});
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

}  // namespace stepdown::onednn
