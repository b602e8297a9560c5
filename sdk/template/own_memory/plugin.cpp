// A Stepdown backend for a device with memory of its own: float32 matrix products, Add and Relu.

#include <stepdown/plugin.hpp>

#include "mock_driver.hpp"

namespace {

using namespace stepdown;
using namespace stepdown::plugin;

// ---- Kernels: these run on the device ----

void relu(const float* x, float* y, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
}

// b repeats along a.
void add(const float* a, const float* b, float* y, std::int64_t count, std::int64_t b_count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = a[i] + b[i % b_count];
}

// y[rows, columns] = a[rows, depth] times b, which is [depth, columns] or its transpose.
void matmul(const float* a, const float* b, float* y, std::int64_t rows, std::int64_t columns,
            std::int64_t depth, std::int64_t is_transposed) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      float sum = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        sum +=
            a[row * depth + k] * b[is_transposed != 0 ? column * depth + k : k * columns + column];
      y[row * columns + column] = sum;
    }
  }
}

// ---- A compiled subgraph ----

// A buffer's handle is what `allocate` gave.
driver::Place place_of(Buffer buffer) {
  return {static_cast<driver::Memory*>(buffer.handle), buffer.offset};
}

// The status tells the core that the device is still sound, and that a later backend is to do this.
std::unique_ptr<driver::Memory> allocate_on_device(std::uint64_t bytes) try {
  return std::make_unique<driver::Memory>(bytes);
} catch (const std::bad_alloc&) {
  throw Failure(STEPDOWN_OUT_OF_MEMORY, {.code = "device.out_of_memory",
                                         .message = "The device is full.",
                                         .required = std::to_string(bytes) + " more bytes",
                                         .remedy = "Use a smaller batch."});
}

using Weight = std::unique_ptr<driver::Memory>;         // Null until it is prepared.
using Places = std::map<std::uint64_t, driver::Place>;  // By the ids of values.

class MyProgram final : public Program {
 public:
  // Decides where each value will lie, and allocates nothing yet.
  MyProgram(Subgraph subgraph, WeightCache<std::uint64_t, Weight>& cache)
      : subgraph_(std::move(subgraph)) {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || weights_.contains(input.id)) continue;
        weights_[input.id] = cache.get(input.constant);  // Shared with programs for other shapes.
        if (!*weights_[input.id]) cost_.weight_bytes += input.bytes();
      }
    }
    plan_scratch();
  }

  [[nodiscard]] Cost cost() const override { return cost_; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || *weights_[input.id]) continue;
        std::vector<std::byte> on_host(input.bytes());
        constants.read(input, on_host.data());  // May throw, so the shared one is set afterwards.
        Weight weight = allocate_on_device(input.bytes());
        driver::Stream stream;
        stream.write({weight.get()}, on_host.data(), input.bytes());
        stream.finish();
        *weights_[input.id] = std::move(weight);
      }
    }
  }

  // Only enqueues. Many threads may be in here at once, so all that belongs to this run is local.
  void run(const Run& run) const override {
    auto& stream = *static_cast<driver::Stream*>(run.queue());
    const Places places = places_for(run);
    for (const Node& node : subgraph_.nodes) {
      // `kernel` takes care of cancelling and tracing.
      run.kernel(node.op == STEPDOWN_OP_MATMUL ? "matmul" : "elementwise", node.id(), [&] {
        launch(stream, node, places);
        if (run.is_traced()) stream.finish();
      });
    }
  }

 private:
  // A value needs its memory from the node that writes it to the last that reads it.
  void plan_scratch() {
    std::map<std::uint64_t, std::size_t> writers;
    std::vector<Lifetime> lifetimes;
    for (const Node& node : subgraph_.nodes) {
      const std::size_t step = lifetimes.size();
      writers[node.id()] = step;
      lifetimes.push_back({aligned_size(node.output.bytes(), driver::kAlignment), step, step});
      for (const Value& input : node.inputs) {
        if (writers.contains(input.id)) lifetimes[writers[input.id]].last = step;
      }
    }
    for (const Value& output : subgraph_.outputs) lifetimes[writers[output.id]].bytes = 0;
    scratch_ = plan_memory(lifetimes);
    cost_.scratch_bytes = scratch_.bytes;
  }

  [[nodiscard]] Places places_for(const Run& run) const {
    Places places;
    const driver::Place scratch = place_of(run.scratch());
    for (std::size_t i = 0; i < subgraph_.nodes.size(); ++i)
      places[subgraph_.nodes[i].id()] = {scratch.memory, scratch.offset + scratch_.offsets[i]};
    for (const auto& [id, weight] : weights_) places[id] = {weight->get()};
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i)
      places[subgraph_.inputs[i].id] = place_of(run.input(i));
    for (std::size_t i = 0; i < subgraph_.outputs.size(); ++i)
      places[subgraph_.outputs[i].id] = place_of(run.output(i));
    return places;
  }

  static void launch(driver::Stream& stream, const Node& node, const Places& places) {
    const driver::Place a = places.at(node.inputs.front().id);
    const driver::Place b = places.at(node.inputs.back().id);
    const driver::Place y = places.at(node.id());
    const std::int64_t count = node.output.count();
    if (node.op == STEPDOWN_OP_RELU) {
      stream.launch(relu, a, y, count);
    } else if (node.op == STEPDOWN_OP_ADD) {
      stream.launch(add, a, b, y, count, node.inputs[1].count());
    } else {
      const std::int64_t columns = node.output.shape.back();
      stream.launch(matmul, a, b, y, count / columns, columns, node.inputs[0].shape.back(),
                    node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B));
    }
  }

  Subgraph subgraph_;
  Cost cost_;
  MemoryPlan scratch_;  // By node.
  std::map<std::uint64_t, std::shared_ptr<Weight>> weights_;
};

// ---- The device ----

std::optional<Reason> refusal_of_add(const Node& node) {
  const Shape& whole = node.output.shape;
  const Shape& part = node.inputs[1].shape;
  if (node.inputs[0].shape == whole && std::equal(part.rbegin(), part.rend(), whole.rbegin()))
    return std::nullopt;
  return unsupported("other broadcasting", "a second operand that repeats along the first");
}

std::optional<Reason> refusal_of_matmul(const Node& node) {
  if (node.inputs[1].shape.size() == 2 && node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0)
    return std::nullopt;
  return unsupported("a batch on the right, or a transpose on the left", "rows times one matrix");
}

class MyDevice final : public DeviceWithMemory {
 public:
  static constexpr const char* kPluginVersion = "0.1.0";

  // Runs in a helper process. Give a device that can't serve a `.reason`.
  static void list(const Probe& probe) {
    probe.step("listing the driver's devices");
    probe.add({.kind = "NPU",
               .name = "Stand-in",
               .domain = "@NAME@ memory 0",  // One for each memory, and unlike any other plugin's.
               .memory_bytes = driver::kMemoryBytes,
               .token = "0",
               .alignment = driver::kAlignment,
               .max_allocation_bytes = driver::kMaxAllocation});
  }

  // Keep what is slow to make, such as compiled kernels, in `settings.cache_folder`.
  MyDevice(const std::string& token, const Settings& settings) : log_(settings.log) {
    log_.debug("opened device " + token);
  }

  // Decline all that you don't know: the next backend takes it.
  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    if (node.output.type != STEPDOWN_FLOAT32)
      return unsupported(std::string(type_info(node.output.type).name), "float32");
    switch (node.op) {
      case STEPDOWN_OP_RELU: return std::nullopt;
      case STEPDOWN_OP_ADD: return refusal_of_add(node);
      case STEPDOWN_OP_MATMUL: return refusal_of_matmul(node);
      default: return unsupported(std::string(node.op_name), "MatMul, Add or Relu");
    }
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    log_.debug("compiling " + std::to_string(subgraph.nodes.size()) + " nodes");
    return std::make_unique<MyProgram>(std::move(subgraph), weights_);
  }

  void* allocate(std::uint64_t bytes) override { return allocate_on_device(bytes).release(); }
  void release(void* handle) noexcept override { delete static_cast<driver::Memory*>(handle); }
  std::optional<std::uint64_t> device_memory_in_use() override { return driver::bytes_in_use; }

  void* create_queue() override { return new driver::Stream(); }
  void destroy_queue(void* queue) noexcept override { delete static_cast<driver::Stream*>(queue); }
  void wait(void* queue) override { static_cast<driver::Stream*>(queue)->finish(); }

  void copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) override {
    auto& stream = *static_cast<driver::Stream*>(queue);
    if (direction == STEPDOWN_HOST_TO_DEVICE) {
      stream.write(place_of(to), host_address(from), bytes);
    } else if (direction == STEPDOWN_DEVICE_TO_HOST) {
      stream.read(host_address(to), place_of(from), bytes);
    } else {
      stream.copy(place_of(to), place_of(from), bytes);
    }
  }

 private:
  Settings::Log log_;
  WeightCache<std::uint64_t, Weight> weights_;
};

}  // namespace

STEPDOWN_PLUGIN(MyDevice)
