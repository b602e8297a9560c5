// A plugin as an outsider's is at first: it has memory of its own, and only some of the ops. The
// option `ops` names those that it takes, with a + between, as in "MatMul+Add".

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include <stepdown/plugin.hpp>

namespace {

using namespace stepdown;
using namespace stepdown::plugin;

using Floats = std::vector<float>;
using Operands = std::vector<const float*>;

// A handle is no address of the elements, so the host can't read them.
float* address(Buffer buffer) {
  return static_cast<Floats*>(buffer.handle)->data() + buffer.offset / sizeof(float);
}

// ---- Kernels: each gives element i of the node's result ----

// Where element i of `shape` lies in a tensor that is broadcast to it.
std::int64_t broadcast_index(std::int64_t i, const Shape& shape, const Shape& from) {
  std::int64_t index = 0;
  std::int64_t stride = 1;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const std::int64_t size = shape[shape.size() - back];
    const std::int64_t from_size = from[from.size() - back];
    index += i % size % from_size * stride;
    stride *= from_size;
    i /= size;
  }
  return index;
}

template <class Operation>
float binary(const Node& node, const Operands& in, std::int64_t i) {
  return Operation()(in[0][broadcast_index(i, node.output.shape, node.inputs[0].shape)],
                     in[1][broadcast_index(i, node.output.shape, node.inputs[1].shape)]);
}

float relu(const Node& /*node*/, const Operands& in, std::int64_t i) {
  return in[0][i] < 0 ? 0 : in[0][i];
}

float error_function(const Node& /*node*/, const Operands& in, std::int64_t i) {
  return std::erf(in[0][i]);
}

float transpose(const Node& node, const Operands& in, std::int64_t i) {
  const Shape& from = node.inputs[0].shape;
  const auto& axes = node.attributes.list(STEPDOWN_ATTR_AXES);
  std::int64_t index = 0;
  for (std::size_t axis = from.size(); axis-- > 0;) {
    std::int64_t offset = i % node.output.shape[axis];
    for (std::size_t later = axes[axis] + 1; later < from.size(); ++later) offset *= from[later];
    index += offset;
    i /= node.output.shape[axis];
  }
  return in[0][index];
}

float matmul(const Node& node, const Operands& in, std::int64_t i) {
  const bool turns_a = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const bool turns_b = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  const std::int64_t rows = node.output.shape.end()[-2];
  const std::int64_t columns = node.output.shape.back();
  const std::int64_t depth = node.inputs[0].shape.end()[turns_a ? -2 : -1];
  const auto batch_axes = [](const Value& of) {
    return Shape(of.shape.begin(), of.shape.end() - 2);
  };
  const auto matrix_of = [&](const Value& input) {
    return broadcast_index(i / columns / rows, batch_axes(node.output), batch_axes(input));
  };
  const float* a = in[0] + matrix_of(node.inputs[0]) * rows * depth;
  const float* b = in[1] + matrix_of(node.inputs[1]) * depth * columns;
  const std::int64_t row = i / columns % rows;
  const std::int64_t column = i % columns;
  float sum = 0;
  for (std::int64_t k = 0; k < depth; ++k) {
    sum += a[turns_a ? k * rows + row : row * depth + k] *
           b[turns_b ? column * depth + k : k * columns + column];
  }
  return sum;
}

// In two dimensions, with one group.
float conv(const Node& node, const Operands& in, std::int64_t i) {
  const Shape& x = node.inputs[0].shape;
  const Shape& w = node.inputs[1].shape;
  const Shape& y = node.output.shape;
  const auto source = [&](std::size_t axis, std::int64_t position, std::int64_t tap) {
    return position * node.attributes.list(STEPDOWN_ATTR_STRIDES)[axis] +
           tap * node.attributes.list(STEPDOWN_ATTR_DILATIONS)[axis] -
           node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE)[axis];
  };
  const std::int64_t filter = i / y[3] / y[2] % y[1];
  const std::int64_t image = i / y[3] / y[2] / y[1];
  float sum = in.size() > 2 ? in[2][filter] : 0;
  for (std::int64_t tap = 0; tap < w[2] * w[3]; ++tap) {
    const std::int64_t row = source(0, i / y[3] % y[2], tap / w[3]);
    const std::int64_t column = source(1, i % y[3], tap % w[3]);
    if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
    for (std::int64_t channel = 0; channel < x[1]; ++channel) {
      sum += in[0][((image * x[1] + channel) * x[2] + row) * x[3] + column] *
             in[1][(filter * x[1] + channel) * w[2] * w[3] + tap];
    }
  }
  return sum;
}

struct Kernel {
  const char* name;
  float (*element)(const Node& node, const Operands& in, std::int64_t i);
};

const std::map<Op, Kernel>& kernels() {
  static const std::map<Op, Kernel> all{{STEPDOWN_OP_RELU, {"Relu", relu}},
                                        {STEPDOWN_OP_ERF, {"Erf", error_function}},
                                        {STEPDOWN_OP_ADD, {"Add", binary<std::plus<>>}},
                                        {STEPDOWN_OP_MUL, {"Mul", binary<std::multiplies<>>}},
                                        {STEPDOWN_OP_TRANSPOSE, {"Transpose", transpose}},
                                        {STEPDOWN_OP_MATMUL, {"MatMul", matmul}},
                                        {STEPDOWN_OP_CONV, {"Conv", conv}}};
  return all;
}

// ---- The plugin ----

class PartialProgram final : public Program {
 public:
  PartialProgram(Subgraph subgraph, WeightCache<std::uint64_t, Floats>& cache)
      : subgraph_(std::move(subgraph)), cache_(cache) {}

  [[nodiscard]] Cost cost() const override { return {}; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0) continue;
        Floats& weight = *(weights_[input.id] = cache_.get(input.constant));
        if (!weight.empty()) continue;
        Floats read(input.count());
        constants.read(input, read.data());
        weight = std::move(read);
      }
    }
  }

  void run(const Run& run) const override {
    std::map<std::uint64_t, const float*> values;
    for (const auto& [id, weight] : weights_) values[id] = weight->data();
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i)
      values[subgraph_.inputs[i].id] = address(run.input(i));
    std::map<std::uint64_t, Floats> results;
    for (const Node& node : subgraph_.nodes) {
      Operands operands;
      for (const Value& input : node.inputs) operands.push_back(values.at(input.id));
      const Kernel& kernel = kernels().at(node.op);
      Floats& result = results[node.id()];
      for (std::int64_t i = 0; i < node.output.count(); ++i)
        result.push_back(kernel.element(node, operands, i));
      values[node.id()] = result.data();
    }
    for (std::size_t i = 0; i < subgraph_.outputs.size(); ++i)
      std::ranges::copy(results.at(subgraph_.outputs[i].id), address(run.output(i)));
  }

 private:
  Subgraph subgraph_;
  WeightCache<std::uint64_t, Floats>& cache_;
  std::map<std::uint64_t, std::shared_ptr<Floats>> weights_;
};

class Partial final : public DeviceWithMemory {
 public:
  static constexpr std::array kOptions{"ops"};

  static void list(const Probe& probe) {
    probe.add({.kind = "GPU", .name = "Partial", .domain = "partial", .memory_bytes = 1ULL << 32});
  }

  Partial(const std::string& /*token*/, const Settings& settings)
      : ops_(settings.options.contains("ops") ? settings.options.at("ops")
                                              : "MatMul+Add+Mul+Relu") {}

  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    const auto kernel = kernels().find(node.op);
    if (kernel == kernels().end() || !is_listed(kernel->second.name))
      return unsupported("another op", ops_);
    if (node.output.type != STEPDOWN_FLOAT32)
      return unsupported(std::string(type_info(node.output.type).name), "float32");
    if (node.op == STEPDOWN_OP_CONV &&
        (node.output.shape.size() != 4 || node.attributes.integer(STEPDOWN_ATTR_GROUPS) != 1))
      return unsupported("another convolution", "two dimensions, and one group");
    return std::nullopt;
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    return std::make_unique<PartialProgram>(std::move(subgraph), weights_);
  }

  void* allocate(std::uint64_t bytes) override { return new Floats(bytes / sizeof(float) + 1); }
  void release(void* handle) noexcept override { delete static_cast<Floats*>(handle); }

  // All work is done at once, so a queue holds nothing.
  void* create_queue() override { return this; }
  void destroy_queue(void* /*queue*/) noexcept override {}
  void wait(void* /*queue*/) override {}

  void copy(void* /*queue*/, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) override {
    if (direction == STEPDOWN_HOST_TO_DEVICE) {
      std::memcpy(address(to), host_address(from), bytes);
    } else {
      std::memcpy(host_address(to), address(from), bytes);
    }
  }

 private:
  [[nodiscard]] bool is_listed(const std::string& name) const {
    return ("+" + ops_ + "+").find("+" + name + "+") != std::string::npos;
  }

  std::string ops_;
  WeightCache<std::uint64_t, Floats> weights_;
};

}  // namespace

STEPDOWN_PLUGIN(Partial)
