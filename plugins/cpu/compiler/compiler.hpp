// Turning a subgraph into steps. A value keeps the layout that its kernel gave it, and is
// converted only for a reader that needs another.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "plugins/cpu/compiler/fusion.hpp"
#include "plugins/cpu/compiler/loop.hpp"
#include "plugins/cpu/compiler/program.hpp"

namespace stepdown::cpu {

// It knows where values lie, and nothing of ops: each plugin derives from it, and says how a group
// is lowered. One serves for one subgraph.
class Compiler {
 public:
  // `kernels` may be null, if the plugin then lowers no layer to them.
  Compiler(const VectorKernels* kernels, const FunctionKernels& functions, WeightStore& weights,
           int threads)
      : kernels_(kernels), functions_(functions), weights_(weights), threads_(threads) {}
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  virtual ~Compiler() = default;

  // `subgraph` is that of one slice, and `groups` are its nodes.
  std::unique_ptr<Program> compile(const plugin::Subgraph& subgraph,
                                   const std::vector<Group>& groups, Slices slices);

  // The rest is for lowerings.

  [[nodiscard]] const VectorKernels* kernels() const { return kernels_; }
  [[nodiscard]] const FunctionKernels& functions() const { return functions_; }
  // Those that share one step.
  [[nodiscard]] int threads() const { return threads_ / side_by_side_; }
  // The id of the node that is being lowered.
  [[nodiscard]] std::uint64_t node() const { return node_; }

  // ---- Values. A conversion is made once, and serves all the readers that need it. ----

  View view(const plugin::Value& value);  // As it lies.
  View view(const plugin::Value& value, Layout layout);
  View row_major(const plugin::Value& value);
  View channels_last(const plugin::Value& value);
  // A constant is packed once, and any other value in each run.
  Place packed(const plugin::Value& value, const Packing& packing);

  // Whether the group being lowered may write over a value that it reads once, as this view.
  [[nodiscard]] bool may_overwrite(const plugin::Value& value, const View& view) const;
  // The same, for a dense view that must also be all of its storage.
  [[nodiscard]] bool may_replace(const plugin::Value& value, const View& view) const;

  // ---- Memory, which lives from the first step that uses it to the last ----

  View allocate(Type type, Layout layout);
  // For a result that is like this dense view of an input: its own memory, if it may replace that.
  View room_for_result(const plugin::Value& value, const View& view);
  Place scratch(std::uint64_t bytes) { return add_storage({.bytes = bytes}); }
  Place scratch_floats(Size count) { return scratch(count * sizeof(float)); }

  // ---- Steps. The first three add none if the view is already as it is wanted. ----

  View converted(const View& view, const Layout& layout);
  View converted(View from, Type type);
  View dense(const View& view);
  void copy(const View& from, const View& to, const char* name = "copy");

  void add_kernel(std::string name, std::vector<Place> places, Kernel kernel);
  // `operands` are of one shape, the output first.
  void add_loop(const char* name, RowKernel kernel, std::span<const View> operands, Row row = {});

 private:
  // Adds a group's steps, and returns where its result lies.
  virtual View lower(const Group& group) = 0;

  Place add_storage(Storage storage);
  void bind(const plugin::Value& value, View view);
  const std::pmr::vector<View>& views_of(const plugin::Value& value);
  void deliver(const plugin::Value& value, std::size_t index);

  const VectorKernels* kernels_;
  const FunctionKernels& functions_;
  WeightStore& weights_;
  int threads_;
  int side_by_side_ = 1;
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  std::uint64_t node_ = STEPDOWN_NO_NODE;

  // A new shape waits for all that the compiler allocates, so its own tables are freed in one go.
  std::pmr::monotonic_buffer_resource memory_;
  // By value id. A value's first view is as its kernel left it, and the others are conversions.
  std::pmr::unordered_map<std::uint64_t, std::pmr::vector<View>> views_{&memory_};
  std::pmr::unordered_map<std::uint64_t, std::size_t> reads_left_{&memory_};
  // By storage: the values that have a view of it.
  std::pmr::vector<std::pmr::vector<std::uint64_t>> aliases_{&memory_};
};

}  // namespace stepdown::cpu
