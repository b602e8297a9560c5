// What the lowering of each op writes to.
#pragma once

#include <set>
#include <unordered_map>

#include "plugins/cuda/compiler/fusion.hpp"
#include "plugins/cuda/compiler/program.hpp"
#include "plugins/cuda/runtime/blas_lt.hpp"

namespace stepdown::cuda {

// What a step reads and writes. One that is absent has a null address.
using Views = std::vector<std::optional<View>>;

// What cuBLASLt does to a product before it stores it: see FusedProduct.
struct Epilogue {
  std::optional<View> bias{}, residual{};
  bool relu = false;
};

class Builder {
 public:
  // `blas_lt` is null if its tier is off.
  Builder(const Gpu& gpu, const Blas& blas, BlasLt* blas_lt, Weights& weights,
          const plugin::Subgraph& subgraph, std::uint64_t share);

  // What is added from now on is this node's work.
  void begin(const Node& node) { node_ = node.id(); }
  void define(const Value& value, View view) { values_[value.id] = std::move(view); }
  [[nodiscard]] bool is_defined(const Value& value) const { return values_.contains(value.id); }
  std::unique_ptr<Program> finish(WeightMemory& weight_memory, ReplayPolicy policy);

  // If the value is an output, puts it where the caller wants it. Until then, an output that is a
  // part of something larger keeps all of that alive.
  void deliver(const Value& value);

  // A value as it lies.
  View view(const Value& value);
  // Dense in this order, and aligned to 16 bytes; copied if it isn't.
  View dense(const Value& value, const strides::Order& order);
  View dense(const View& view, const strides::Order& order);
  View row_major(const Value& value);
  View weight(WeightSource source);
  // New memory, which lives from the first step that uses it to the last.
  View allocate(Type type, const Shape& shape, const strides::Order& order);
  View allocate(Type type, const Shape& shape);
  View workspace(std::uint64_t bytes);

  void add(const char* name, const Views& views, Enqueue enqueue, Index launches = 1);

  // `bind(parameters, addresses)` puts the addresses of the views into the parameters. Those
  // of a kernel that checks indices also get the queue's place for a bad one.
  template <class Parameters, class Bind>
  void launch(Kernel kernel, Index threads, const Parameters& parameters, const Views& views,
              Bind bind) {
    add(name_of(kernel), views,
        [&gpu = gpu_, kernel, threads, parameters, bind](const Queue& queue,
                                                         std::span<const Address> at) {
          Parameters bound = parameters;
          bind(bound, at);
          if constexpr (requires { bound.fault; }) bound.fault = queue.fault_on_device;
          if constexpr (requires { bound.check; }) bound.check.fault = queue.fault_on_device;
          gpu.launch(queue, kernel, threads, &bound);
        });
  }

  // Only where each view starts counts.
  void multiply(const Product& product, const View& a, const View& b, const View& c);
  // Whether cuBLASLt takes it. Only then may it be added with its epilogue.
  [[nodiscard]] bool can_fuse(const Product& product, const View& a, const View& b, const View& c,
                              const Epilogue& epilogue) const;
  void multiply(const Product& product, const View& a, const View& b, const View& c,
                const Epilogue& epilogue);
  // For the report: the node's factors may be rounded to TF32.
  void note_tf32() { tf32_nodes_.insert(node_); }
  // For another node whose work was done with this one's.
  void share_tf32_note(const Node& other) {
    if (tf32_nodes_.contains(node_)) tf32_nodes_.insert(other.id());
  }

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const Blas& blas() const { return blas_; }
  // The most that a convolution may take besides its tensors.
  [[nodiscard]] std::uint64_t workspace_limit() const;

 private:
  const Gpu& gpu_;
  const Blas& blas_;
  BlasLt* blas_lt_;
  Weights& weights_;
  const plugin::Subgraph& subgraph_;
  std::uint64_t share_;  // Of the GPU's memory.
  std::uint64_t node_ = STEPDOWN_NO_NODE;
  std::unordered_map<std::uint64_t, View> values_;
  std::unordered_map<const Weight*, std::size_t> weight_storages_;
  std::multimap<std::uint64_t, std::size_t> undelivered_;  // The outputs' positions, by their ids.
  std::vector<Storage> storages_;
  std::vector<Step> steps_;
  std::set<std::uint64_t> tf32_nodes_;
};

// Kernels come in a row for float, double, int64 and uint64, or for widths 1, 2, 4 and 8.
Kernel for_type(Kernel first, Type type);
Kernel for_width(Kernel first, Index width);
// Those on vectors come for float32, float16 and bfloat16, and take no other type.
bool has_vector_kernels(Type type);
Kernel for_stored(Kernel float32, Type type);

}  // namespace stepdown::cuda
