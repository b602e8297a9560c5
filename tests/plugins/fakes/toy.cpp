// A plugin with the manners of a GPU. The host can't read its memory, which starts as garbage, and
// nothing happens until the core waits. It has two devices, each a memory domain; a copy of the
// plugin under another name shares them.

#include "tests/plugins/fakes/toy.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <set>

#include <stepdown/plugin.hpp>

#include "common/axes.hpp"

namespace {

using namespace stepdown;
using namespace stepdown::plugin;

ToyCounters counters;

struct Memory {
  std::string domain;
  std::vector<std::byte> bytes;
};

using Queue = std::vector<std::function<void()>>;

// No address has its top bit set, so reading through a handle faults.
constexpr std::uintptr_t kDisguise = std::uintptr_t{1} << 63;

void* flipped(void* pointer) {
  return std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(pointer) ^ kDisguise);
}

[[noreturn]] void fail(stepdown_status status, const std::string& message,
                       std::uint64_t node = STEPDOWN_NO_NODE) {
  throw Failure(status, {.code = "toy.failed", .message = message, .remedy = "Mend the test."},
                node);
}

std::byte* reach(Buffer buffer, std::uint64_t bytes, const std::string& domain) {
  Memory& memory = *static_cast<Memory*>(flipped(buffer.handle));
  if (memory.domain != domain) fail(STEPDOWN_FAILED, "A buffer is of another device.");
  if (buffer.offset + bytes > memory.bytes.size()) fail(STEPDOWN_FAILED, "A buffer is overrun.");
  return memory.bytes.data() + buffer.offset;
}

// Where element i of `shape` lies in a tensor that is broadcast to it.
std::int64_t source_of(std::int64_t i, const Shape& shape, const Shape& own) {
  const Shape strides = broadcast_strides(own, dense_strides(own), shape.size());
  std::int64_t at = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; i /= shape[axis])
    at += i % shape[axis] * strides[axis];
  return at;
}

float element(const Node& node, const std::vector<const std::byte*>& inputs, std::int64_t i) {
  const auto at = [&](std::size_t input, std::int64_t index) {
    return reinterpret_cast<const float*>(inputs[input])[index];
  };
  const auto operand = [&](std::size_t input) {
    return at(input, source_of(i, node.output.shape, node.inputs[input].shape));
  };
  const std::int64_t columns = node.output.shape.empty() ? 1 : node.output.shape.back();
  switch (node.op) {
    case STEPDOWN_OP_RELU: return std::max(at(0, i), 0.0F);
    case STEPDOWN_OP_ERF: return std::erf(at(0, i));
    case STEPDOWN_OP_ADD: return operand(0) + operand(1);
    case STEPDOWN_OP_MUL: return operand(0) * operand(1);
    case STEPDOWN_OP_GATHER: {
      const std::int64_t index = reinterpret_cast<const std::int64_t*>(inputs[1])[i / columns];
      const std::int64_t rows = node.inputs[0].shape[0];
      if (index < -rows || index >= rows) throw index_out_of_range(index, rows, node.id());
      return at(0, (index + rows) % rows * columns + i % columns);
    }
    default: {
      const std::int64_t depth = node.inputs[0].shape[1];
      float sum = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        sum += at(0, i / columns * depth + k) * at(1, k * columns + i % columns);
      return sum;
    }
  }
}

using Weight = std::vector<std::byte>;

class ToyProgram final : public Program {
 public:
  ToyProgram(Subgraph subgraph, std::string domain, WeightCache<std::uint64_t, Weight>& cache,
             std::set<std::uint64_t> spoilt)
      : subgraph_(std::move(subgraph)), domain_(std::move(domain)), spoilt_(std::move(spoilt)) {
    for (const Node& node : subgraph_.nodes) {
      offsets_[node.id()] = cost_.scratch_bytes;
      cost_.scratch_bytes += aligned_size(node.output.bytes());
      for (const Value& input : node.inputs) {
        if (input.constant == 0) continue;
        if ((weights_[input.id] = cache.get(input.constant))->empty())
          cost_.weight_bytes += input.bytes();
      }
    }
    ++counters.live_programs;
  }
  ~ToyProgram() override { --counters.live_programs; }

  [[nodiscard]] Cost cost() const override { return cost_; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0 || !weights_[input.id]->empty()) continue;
        Weight read(input.bytes());
        constants.read(input, read.data());
        *weights_[input.id] = std::move(read);
        ++counters.weight_uploads;
      }
    }
  }

  void run(const Run& run) const override {
    std::map<std::uint64_t, Buffer> buffers;
    for (const auto& [id, offset] : offsets_)
      buffers[id] = {run.scratch().handle, run.scratch().offset + offset};
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i)
      buffers[subgraph_.inputs[i].id] = run.input(i);
    for (std::size_t i = 0; i < subgraph_.outputs.size(); ++i)
      buffers[subgraph_.outputs[i].id] = run.output(i);
    static_cast<Queue*>(run.queue())->emplace_back([this, buffers] {
      for (const Node& node : subgraph_.nodes) compute(node, buffers);
    });
  }

 private:
  void compute(const Node& node, const std::map<std::uint64_t, Buffer>& buffers) const {
    std::vector<const std::byte*> inputs;
    inputs.reserve(node.inputs.size());
    for (const Value& input : node.inputs) {
      inputs.push_back(input.constant != 0 ? weights_.at(input.id)->data()
                                           : reach(buffers.at(input.id), input.bytes(), domain_));
    }
    auto* out =
        reinterpret_cast<float*>(reach(buffers.at(node.id()), node.output.bytes(), domain_));
    // An output that overlaps an input shows at once.
    std::fill_n(out, node.output.count(), NAN);
    for (std::int64_t i = 0; i < node.output.count(); ++i) out[i] = element(node, inputs, i);
    if (spoilt_.contains(node.id())) out[5] += 1;
  }

  Subgraph subgraph_;
  std::string domain_;
  std::set<std::uint64_t> spoilt_;
  Cost cost_;
  std::map<std::uint64_t, std::uint64_t> offsets_;
  std::map<std::uint64_t, std::shared_ptr<Weight>> weights_;
};

class Toy final : public DeviceWithMemory {
 public:
  // without: an op to decline, or "odd" for results with an odd number of columns. refuse: the
  // same, but only when it comes to `compile`. spoil: an op to get wrong in rows of 13, which the
  // self-test lacks. spoil_fused: the same, unless its input is an output too.
  static constexpr std::array kOptions{"without", "refuse", "spoil", "spoil_fused"};

  static void list(const Probe& probe) {
    for (const std::string domain : {"toy memory 0", "toy memory 1"}) {
      probe.add({.kind = "GPU",
                 .name = "Toy",
                 .domain = domain,
                 .memory_bytes = 1 << 20,
                 .token = domain});
    }
  }

  Toy(std::string token, Settings settings)
      : domain_(std::move(token)), options_(std::move(settings.options)) {}

  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    if (name_of(node).empty() || node.output.type != STEPDOWN_FLOAT32 || listed("without", node)) {
      return unsupported("op " + std::to_string(node.op));
    }
    return std::nullopt;
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    ++counters.compilations;
    std::set<std::uint64_t> spoilt;
    for (const Node& node : subgraph.nodes) {
      if (listed("refuse", node)) fail(STEPDOWN_UNSUPPORTED, "Told to refuse.", node.id());
      const auto is_input = [&](const Value& value) { return value.id == node.inputs[0].id; };
      const bool fused = std::none_of(subgraph.outputs.begin(), subgraph.outputs.end(), is_input);
      if ((listed("spoil", node) || (fused && listed("spoil_fused", node))) &&
          node.output.shape.back() == 13)
        spoilt.insert(node.id());
    }
    return std::make_unique<ToyProgram>(std::move(subgraph), domain_, weights_, std::move(spoilt));
  }

  void* allocate(std::uint64_t bytes) override {
    ++counters.allocations;
    ++counters.live_allocations;
    counters.largest_allocation = std::max(counters.largest_allocation.load(), bytes);
    return flipped(new Memory{domain_, std::vector(bytes, std::byte{0xff})});
  }

  void release(void* handle) noexcept override {
    --counters.live_allocations;
    delete static_cast<Memory*>(flipped(handle));
  }

  void* create_queue() override {
    ++counters.live_queues;
    return new Queue();
  }

  // A queue that still has work stays counted.
  void destroy_queue(void* queue) noexcept override {
    if (static_cast<Queue*>(queue)->empty()) --counters.live_queues;
    delete static_cast<Queue*>(queue);
  }

  void copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) override {
    const bool upload = direction == STEPDOWN_HOST_TO_DEVICE;
    ++(upload ? counters.uploads : counters.downloads);
    static_cast<Queue*>(queue)->emplace_back([=, this] {
      std::memcpy(upload ? reach(to, bytes, domain_) : host_address(to),
                  upload ? host_address(from) : reach(from, bytes, domain_), bytes);
    });
  }

  void wait(void* queue) override {
    ++counters.waits;
    for (const auto& work : std::exchange(*static_cast<Queue*>(queue), {})) work();
  }

 private:
  static std::string name_of(const Node& node) {
    switch (node.op) {
      case STEPDOWN_OP_RELU: return "relu";
      case STEPDOWN_OP_ERF: return "erf";
      case STEPDOWN_OP_ADD: return "add";
      case STEPDOWN_OP_MUL: return "mul";
      case STEPDOWN_OP_GATHER:
        return node.attributes.axis() == 0 && node.inputs[0].shape.size() == 2 &&
                       node.inputs[1].type == STEPDOWN_INT64
                   ? "gather"
                   : "";
      case STEPDOWN_OP_MATMUL:
        return node.output.shape.size() == 2 &&
                       node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0 &&
                       node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) == 0
                   ? "matmul"
                   : "";
      default: return "";
    }
  }

  [[nodiscard]] bool listed(const std::string& option, const Node& node) const {
    if (!options_.contains(option)) return false;
    if (options_.at(option) == "odd") return node.output.shape.back() % 2 == 1;
    return options_.at(option) == name_of(node);
  }

  std::string domain_;
  std::map<std::string, std::string> options_;
  WeightCache<std::uint64_t, Weight> weights_;
};

}  // namespace

STEPDOWN_PLUGIN(Toy)

extern "C" STEPDOWN_EXPORT ToyCounters* stepdown_toy_counters() { return &counters; }
