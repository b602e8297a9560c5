// A Stepdown backend: float32 matrix products and Relu, on the CPU.

#include <stepdown/plugin.hpp>

namespace {

using namespace stepdown;
using namespace stepdown::plugin;

// ---- Kernels ----

void relu(const float* x, float* y, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
}

// y[rows, columns] = a[rows, depth] times b, which is [depth, columns] or its transpose.
void matmul(const Node& node, const float* a, const float* b, float* y) {
  const std::int64_t depth = node.inputs[0].shape.back();
  const std::int64_t columns = node.output.shape.back();
  const bool transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  for (std::int64_t i = 0; i < node.output.count(); ++i) {
    const std::int64_t row = i / columns;
    const std::int64_t column = i % columns;
    float sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      sum += a[row * depth + k] * b[transposed ? column * depth + k : k * columns + column];
    }
    y[i] = sum;
  }
}

// ---- A compiled subgraph ----

using Weight = std::vector<float>;

class MyProgram final : public Program {
 public:
  // Decides where each value will lie, and allocates nothing yet.
  MyProgram(Subgraph subgraph, WeightCache<std::uint64_t, Weight>& cache)
      : subgraph_(std::move(subgraph)) {
    for (const Node& node : subgraph_.nodes) {
      offsets_[node.id()] = cost_.scratch_bytes;
      cost_.scratch_bytes += aligned_size(node.output.bytes());
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || weights_.contains(input.id)) continue;
        weights_[input.id] = cache.get(input.constant);  // Shared with programs for other shapes.
        if (weights_[input.id]->empty()) cost_.weight_bytes += input.bytes();
      }
    }
  }

  [[nodiscard]] Cost cost() const override { return cost_; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || !weights_[input.id]->empty()) continue;
        Weight weight(static_cast<std::size_t>(input.count()));
        constants.read(input, weight.data());  // May throw, so the shared one is filled afterwards.
        *weights_[input.id] = std::move(weight);
      }
    }
  }

  // Many threads may be in here at once: write only to the outputs and the scratch.
  void run(const Run& run) const override {
    std::map<std::uint64_t, float*> at;
    for (const auto& [id, offset] : offsets_)
      at[id] = host_address<float>(run.scratch()) + offset / sizeof(float);
    for (const auto& [id, weight] : weights_) at[id] = weight->data();
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i)
      at[subgraph_.inputs[i].id] = host_address<float>(run.input(i));
    for (std::size_t i = 0; i < subgraph_.outputs.size(); ++i)
      at[subgraph_.outputs[i].id] = host_address<float>(run.output(i));
    for (const Node& node : subgraph_.nodes) {
      const float* x = at[node.inputs[0].id];
      float* y = at[node.id()];
      // `kernel` takes care of cancelling and tracing.
      if (node.op == STEPDOWN_OP_RELU) {
        run.kernel("relu", node.id(), [&] { relu(x, y, node.output.count()); });
      } else {
        run.kernel("matmul", node.id(), [&] { matmul(node, x, at[node.inputs[1].id], y); });
      }
    }
  }

 private:
  Subgraph subgraph_;
  Cost cost_;
  std::map<std::uint64_t, std::uint64_t> offsets_;  // Into the scratch, by value.
  std::map<std::uint64_t, std::shared_ptr<Weight>> weights_;
};

// ---- The device ----

class MyDevice final : public Device {
 public:
  // Runs in a helper process. Give a device that can't serve a `.reason`.
  static void list(const Probe& probe) { probe.add({.name = "Plain loops"}); }

  MyDevice(const std::string& /*token*/, const Settings& /*settings*/) {}

  // Decline all that you don't know: the next backend takes it.
  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    if (node.op != STEPDOWN_OP_RELU && node.op != STEPDOWN_OP_MATMUL)
      return unsupported(std::string(node.op_name), "Relu or MatMul");
    if (node.output.type != STEPDOWN_FLOAT32)
      return unsupported(std::string(type_info(node.output.type).name), "float32");
    if (node.op == STEPDOWN_OP_MATMUL &&
        (node.inputs[1].shape.size() > 2 ||
         node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0)) {
      return unsupported("a batch on the right, or a transpose on the left",
                         "rows times one matrix");
    }
    return std::nullopt;
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    return std::make_unique<MyProgram>(std::move(subgraph), weights_);
  }

 private:
  WeightCache<std::uint64_t, Weight> weights_;
};

}  // namespace

STEPDOWN_PLUGIN(MyDevice)
