// Turning a subgraph into steps. A value keeps the layout that its kernel gave it, and is
// converted only for a reader that needs another.
#pragma once

#include <unordered_map>

#include "plugins/cpu/compiler/fusion.hpp"
#include "plugins/cpu/compiler/loop.hpp"
#include "plugins/cpu/compiler/program.hpp"

namespace stepdown::onednn {

// One argument of a primitive.
struct Argument {
  int role;  // DNNL_ARG_*
  Desc desc;
  Place place;
};

class Compiler {
 public:
  // Without `kernels`, all that oneDNN can do is left to it.
  Compiler(const Library& library, const vector::Kernels* kernels, WeightStore& weights,
           Threads threads)
      : library_(library), kernels_(kernels), weights_(weights), threads_(threads) {}

  // `subgraph` is that of one slice.
  std::unique_ptr<Program> compile(const plugin::Subgraph& subgraph, Slices slices);

  // The rest is for the lowerings of lowering.hpp.

  [[nodiscard]] const Library& library() const { return library_; }

  [[nodiscard]] const vector::Kernels* kernels() const { return kernels_; }
  [[nodiscard]] int threads() const { return threads_.count / side_by_side_; }

  // A value as it lies, as a strided view, or in one layout. Conversions are made once.
  View view(const plugin::Value& value);
  View strided(const plugin::Value& value);
  View view(const plugin::Value& value, const Layout& layout);

  // A float32 value that `packing.from` describes, in the layout `packing.to`.
  Place packed(const plugin::Value& value, const Reordering& packing);
  Place packed(const plugin::Value& value, const Repacking& packing);
  // Memory for one step.
  Place floats(std::int64_t count) {
    return allocate(STEPDOWN_FLOAT32, Layout::row_major({count})).place;
  }

  View allocate(Type type, Layout layout);
  View converted(const View& view, const Layout& layout);
  View converted(const View& view, Type type);
  void copy(const View& from, const View& to);

  // Whether the group being lowered may write over a value that it reads once, as this view.
  [[nodiscard]] bool may_overwrite(const plugin::Value& value, const View& view) const;

  void add_kernel(std::string name, std::vector<Place> places, Kernel kernel);
  void add_primitive(const Description& description, std::vector<Argument> arguments);
  // `operands` are strided and of one shape, the output first.
  void add_loop(std::string name, RowKernel kernel, const std::vector<View>& operands,
                Row row = {});

 private:
  Place add_storage(Storage storage);
  void bind(const plugin::Value& value, const View& view);
  void deliver(const plugin::Value& value, std::size_t index);

  const Library& library_;
  const vector::Kernels* kernels_;
  WeightStore& weights_;
  Threads threads_;
  int side_by_side_ = 1;
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  std::uint64_t node_ = STEPDOWN_NO_NODE;

  // By value id.
  std::unordered_map<std::uint64_t, std::vector<View>> views_;
  std::unordered_map<std::uint64_t, std::size_t> reads_left_;
  // By storage: the values that have a view of it.
  std::vector<std::vector<std::uint64_t>> tenants_;
};

}  // namespace stepdown::onednn
