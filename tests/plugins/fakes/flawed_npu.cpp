// A plugin with memory of its own and queues that work on another thread, as an OpenCL backend has.
// It takes MatMul, Add, Relu, Tanh and Softmax, and has the one flaw that its file is named for.
// Under any other name it has none, and fails whatever breaks the limits that it declares.

#include <cmath>
#include <cstring>
#include <fstream>
#include <list>

#include "tests/plugins/fakes/npu_driver.hpp"

namespace {

using namespace stepdown;
using namespace stepdown::plugin;
using namespace std::chrono_literals;
using Size = std::int64_t;

std::uint64_t declared_alignment() { return has("odd_alignment") ? 96 : 512; }
std::uint64_t largest_allocation() { return has("tiny") ? 64 << 10 : 256 << 20; }

[[noreturn]] void fail(const std::string& message) {
  throw Failure(STEPDOWN_FAILED, {.code = "npu.failed", .message = message});
}

float* floats_at(Buffer buffer) {
  if (buffer.offset % declared_alignment() != 0) fail("A tensor is misaligned.");
  if (has("refuses_offsets") && buffer.offset % 1024 != 0) fail("The offset is misaligned.");
  // As a driver does that drops the low bits.
  if (has("overaligns")) buffer.offset -= buffer.offset % 1024;
  return host_address<float>(buffer);
}

// ---- Kernels ----

float hyperbolic_tangent(float x) {
  if (!has("overflows")) return std::tanh(x);
  return (std::exp(2 * x) - 1) / (std::exp(2 * x) + 1);
}

void softmax(const float* x, float* y, Size length) {
  const float largest = has("skips_maximum") ? 0 : *std::max_element(x, x + length);
  double sum = 0;
  for (Size i = 0; i < length; ++i) sum += y[i] = std::exp(x[i] - largest);
  for (Size i = 0; i < length; ++i) y[i] /= static_cast<float>(sum);
}

void multiply(const Node& node, const float* a, const float* b, float* y) {
  const Size depth = node.inputs[0].shape.back();
  const Size columns = node.output.shape.back();
  const Size summed = has("shallow") ? std::min<Size>(depth, 1024) : depth;
  const bool is_transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  for (Size i = 0; i < node.output.count(); ++i) {
    const float* row = a + i / columns * depth;
    const Size column = i % columns;
    float sum = 0;
    for (Size k = 0; k < summed; ++k)
      sum += row[k] * b[is_transposed ? column * depth + k : k * columns + column];
    y[i] = sum;
  }
}

void compute(const Node& node, const float* a, const float* b, float* y) {
  if (node.op == STEPDOWN_OP_MATMUL) return multiply(node, a, b, y);
  const Size count = node.output.count();
  if (node.op == STEPDOWN_OP_SOFTMAX) {
    const Size length = node.output.shape.back();
    for (Size at = 0; at < count; at += length) softmax(a + at, y + at, length);
    return;
  }
  const Size launched = has("small_grid") ? std::min<Size>(count, Size{65535} * 256) : count;
  const Size index_mask = has("short_index") ? 0xffff : -1;
  const Size b_mask = has("narrow_second_index") ? 0xffffff : -1;
  const Size b_count = node.inputs.back().count();
  const bool drops_nan = has("drops_nan");
  for (Size i = 0; i < launched; ++i) {
    const float x = a[i & index_mask];
    if (node.op == STEPDOWN_OP_ADD) y[i] = x + b[(i & b_mask) % b_count];
    if (node.op == STEPDOWN_OP_TANH) y[i] = hyperbolic_tangent(x);
    if (node.op == STEPDOWN_OP_RELU) y[i] = drops_nan ? std::fmax(x, 0.0F) : std::max(x, 0.0F);
  }
}

// ---- Programs ----

struct Weight {
  Weight() = default;
  Weight(const Weight&) = delete;
  Weight& operator=(const Weight&) = delete;
  ~Weight() {
    if (memory != nullptr) npu::release(memory, has("leaks_weights"));
  }

  std::byte* memory = nullptr;
};

using Weights = WeightCache<std::uint64_t, Weight>;
using Addresses = std::map<std::uint64_t, float*>;

class NpuProgram final : public Program {
 public:
  NpuProgram(Subgraph subgraph, Weights& cache, Settings::Log log)
      : subgraph_(std::move(subgraph)), log_(log) {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0) continue;
        weights_[input.id] =
            cache.get(has("keys_by_size") ? input.bytes() << 16 | input.id : input.constant);
        cost_.weight_bytes += input.bytes();
      }
    }
    plan_scratch();
  }

  [[nodiscard]] Cost cost() const override { return cost_; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || weights_[input.id]->memory != nullptr) continue;
        std::vector<std::byte> read(input.bytes());
        constants.read(input, read.data());
        weights_[input.id]->memory = npu::allocate(input.bytes());
        std::ranges::copy(read, weights_[input.id]->memory);
      }
    }
  }

  void run(const Run& run) const override {
    auto& queue = *static_cast<npu::Queue*>(run.queue());
    const Addresses addresses = addresses_for(run);
    if (has("keeps_buffers")) {
      const std::lock_guard lock(mutex_);
      latest_ = addresses;
    }
    for (const Node& node : subgraph_.nodes) {
      log_.debug("launching " + std::string(node.op_name));
      if (has("dies") && node.output.shape.back() == 13) {
        log_.warning("about to die");
        std::abort();
      }
      run.kernel("npu", node.id(),
                 [&] { queue.push([this, &node, addresses] { perform(node, addresses); }); });
    }
    if (has("hoards_events")) {
      const std::lock_guard lock(mutex_);
      events_.emplace_back();
    }
    if (has("chatty")) queue.push([this] { log_.warning("from the queue's thread"); });
  }

 private:
  void perform(const Node& node, Addresses at) const {
    if (has("unordered")) std::this_thread::sleep_for(3ms);
    if (has("keeps_buffers")) {
      if (node.op == STEPDOWN_OP_SOFTMAX) std::this_thread::sleep_for(5ms);
      const std::lock_guard lock(mutex_);
      at = latest_;
    }
    compute(node, at[node.inputs[0].id], at[node.inputs.back().id], at[node.id()]);
  }

  // The flawed plan has four slots, which it takes in turn.
  void plan_scratch() {
    std::uint64_t largest = 0;
    for (const Node& node : subgraph_.nodes) largest = std::max(largest, node.output.bytes());
    const std::uint64_t slot_bytes = aligned_size(largest, 1024);
    const std::size_t slots = has("reuses_scratch") ? 4 : SIZE_MAX;
    for (const Node& node : subgraph_.nodes) {
      const auto is_it = [&](const Value& output) { return output.id == node.id(); };
      if (std::ranges::any_of(subgraph_.outputs, is_it)) continue;
      const std::uint64_t offset = offsets_.size() % slots * slot_bytes;
      offsets_[node.id()] = offset;
      cost_.scratch_bytes = std::max(cost_.scratch_bytes, offset + slot_bytes);
    }
  }

  [[nodiscard]] Addresses addresses_for(const Run& run) const {
    Addresses at;
    for (const auto& [id, offset] : offsets_)
      at[id] = floats_at({run.scratch().handle,
                          (has("ignores_scratch_offset") ? 0 : run.scratch().offset) + offset});
    for (const auto& [id, weight] : weights_) at[id] = reinterpret_cast<float*>(weight->memory);
    for (std::size_t i = 0; i < subgraph_.outputs.size(); ++i)
      at[subgraph_.outputs[i].id] = floats_at(run.output(i));
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i) {
      Buffer input = run.input(i);
      if (has("one_handle") && i == 0 && subgraph_.inputs[i].bytes() < 4096)
        input.handle = run.output(0).handle;
      at[subgraph_.inputs[i].id] = floats_at(input);
    }
    return at;
  }

  Subgraph subgraph_;
  Settings::Log log_;
  Cost cost_;
  std::map<std::uint64_t, std::uint64_t> offsets_;
  std::map<std::uint64_t, std::shared_ptr<Weight>> weights_;
  mutable std::mutex mutex_;
  mutable Addresses latest_;
  mutable std::list<std::array<char, 64>> events_;
};

// ---- The device ----

class Npu final : public DeviceWithMemory {
 public:
  static constexpr const char* kPluginVersion = "2.5.1";

  static void list(const Probe& probe) {
    probe.settings().log.debug("listing");
    probe.add({.kind = "NPU",
               .name = "Flawed NPU",
               .domain = "npu memory",
               .memory_bytes = npu::kMemoryBytes,
               .alignment = declared_alignment(),
               .max_allocation_bytes = largest_allocation()});
  }

  Npu(const std::string& /*token*/, const Settings& settings) : log_(settings.log) {
    if (has("chatty")) log_.warning("first line\nsecond line");
    if (has("trusts_cache") && !settings.cache_folder.empty()) use_cache(settings.cache_folder);
  }

  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    if (node.output.type == STEPDOWN_FLOAT32 && takes(node)) return std::nullopt;
    return unsupported(std::string(node.op_name));
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    if (has("stale_sizes")) reuse_first_sizes(subgraph.nodes[0]);
    return std::make_unique<NpuProgram>(std::move(subgraph), weights_, log_);
  }

  void* allocate(std::uint64_t bytes) override {
    if (bytes > largest_allocation()) fail("An allocation is too large.");
    return npu::allocate(bytes);
  }
  void release(void* handle) noexcept override {
    npu::release(static_cast<std::byte*>(handle), has("leaks_blocks") || has("leaks_unseen"));
  }
  std::optional<std::uint64_t> device_memory_in_use() override {
    if (has("leaks_unseen")) return std::nullopt;
    return npu::bytes_in_use;
  }

  void* create_queue() override { return new npu::Queue(); }
  void destroy_queue(void* queue) noexcept override { delete static_cast<npu::Queue*>(queue); }
  void wait(void* queue) override {
    static_cast<npu::Queue*>(queue)->finish(has("waits_too_little") ? 1 : 0);
  }

  void copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) override {
    const bool is_within = direction == STEPDOWN_DEVICE_TO_DEVICE;
    if (is_within && has("skips_copies")) return;
    if (is_within && has("ignores_offset")) from.offset = 0;
    if (has("copies_words")) bytes -= bytes % 4;
    const bool is_late = has("waits_too_little") && direction == STEPDOWN_DEVICE_TO_HOST;
    const auto work = [=] {
      if (is_late) std::this_thread::sleep_for(10ms);
      std::memcpy(host_address(to), host_address(from), bytes);
    };
    // The download then overtakes the upload, and brings garbage into the guards too.
    if (has("uploads_late") && direction == STEPDOWN_DEVICE_TO_HOST) return work();
    if (has("uploads_late"))
      static_cast<npu::Queue*>(queue)->push([] { std::this_thread::sleep_for(10ms); });
    has("unordered") ? work() : static_cast<npu::Queue*>(queue)->push(work);
  }

 private:
  static bool takes(const Node& node) {
    const Shape& shape = node.output.shape;
    const Shape& second = node.inputs.back().shape;
    switch (node.op) {
      case STEPDOWN_OP_RELU:
      case STEPDOWN_OP_TANH: return true;
      case STEPDOWN_OP_SOFTMAX: return node.attributes.axis() + 1 == shape.size();
      case STEPDOWN_OP_ADD:
        return node.inputs[0].shape == shape &&
               std::equal(second.rbegin(), second.rend(), shape.rbegin());
      case STEPDOWN_OP_MATMUL:
        return second.size() == 2 && node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0;
      default: return false;
    }
  }

  // As a plugin does that builds a product's kernel once for each weight, with the rows built in.
  void reuse_first_sizes(Node& node) {
    if (node.op != STEPDOWN_OP_MATMUL || node.inputs[1].constant == 0 ||
        node.output.shape.size() != 2)
      return;
    if (node.inputs[1].shape != Shape{32, 32}) return;
    const Size rows =
        first_rows_.try_emplace(node.inputs[1].constant, node.output.shape[0]).first->second;
    node.output.shape[0] = std::min(node.output.shape[0], rows);
  }

  static void use_cache(const std::filesystem::path& folder) {
    std::filesystem::create_directories(folder);
    if (!std::filesystem::exists(folder / "kernels"))
      std::ofstream(folder / "kernels") << "compiled";
    if (std::filesystem::file_size(folder / "kernels") != 8) fail("The kernels don't load.");
  }

  Settings::Log log_;
  Weights weights_;
  std::map<std::uint64_t, Size> first_rows_;
};

}  // namespace

STEPDOWN_PLUGIN(Npu)
