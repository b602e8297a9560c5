#include "plugins/cuda/compiler/device.hpp"

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

enum class Family {
  kNone,
  kElementwise,
  kMovement,
  kRows,
  kMatMul,
  kConvolution,
  kPool,
  kRecurrent
};

Family family_of(plugin::Op op) {
  const auto within = [op](plugin::Op first, plugin::Op last) { return op >= first && op <= last; };
  if (is_elementwise(op)) return Family::kElementwise;
  if (within(STEPDOWN_OP_RESHAPE, STEPDOWN_OP_GATHER)) return Family::kMovement;
  if (within(STEPDOWN_OP_REDUCE_SUM, STEPDOWN_OP_CUMULATIVE_SUM)) return Family::kRows;
  if (within(STEPDOWN_OP_SOFTMAX, STEPDOWN_OP_LAYER_NORM)) return Family::kRows;
  if (within(STEPDOWN_OP_CONV, STEPDOWN_OP_CONV_TRANSPOSE)) return Family::kConvolution;
  if (within(STEPDOWN_OP_MAX_POOL, STEPDOWN_OP_AVERAGE_POOL)) return Family::kPool;
  if (within(STEPDOWN_OP_LSTM, STEPDOWN_OP_GRU)) return Family::kRecurrent;
  if (op == STEPDOWN_OP_GATHER_GRADIENT) return Family::kMovement;
  if (op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT) return Family::kConvolution;
  return op == STEPDOWN_OP_MATMUL ? Family::kMatMul : Family::kNone;
}

// A node, and the element-by-element nodes that follow it and that nothing else reads into.
struct Group {
  const Node* head;
  std::vector<Link> tail{};

  [[nodiscard]] const Value& result() const {
    return (tail.empty() ? head : tail.back().node)->output;
  }
};

// In an order in which they can run: each group stands where its last node did.
std::vector<Group> group_nodes(const plugin::Subgraph& subgraph) {
  std::unordered_map<std::uint64_t, int> reads;
  for (const Value& output : subgraph.outputs) ++reads[output.id];
  for (const Node& node : subgraph.nodes) {
    for (const Value& input : node.inputs) ++reads[input.id];
  }
  std::vector<Group> groups;
  std::unordered_map<std::uint64_t, std::size_t> open;  // By result: groups that can take a link.
  for (const Node& node : subgraph.nodes) {
    Group group{&node};
    // Integers would have to wrap between links.
    const bool links = is_elementwise(node.op) && is_float(node.output.type) &&
                       node.op != STEPDOWN_OP_WHERE && node.op != STEPDOWN_OP_CAST;
    for (std::size_t i = 0; links && i < node.inputs.size() && group.tail.empty(); ++i) {
      const auto before = open.find(node.inputs[i].id);
      if (before == open.end() || node.inputs[i].shape != node.output.shape) continue;
      group = std::exchange(groups[before->second], {nullptr});
      group.tail.push_back({&node, i});
    }
    // The links work in place, and a view's memory is another value's.
    if (reads[node.id()] == 1 && family_of(node.op) != Family::kMovement)
      open[node.id()] = groups.size();
    groups.push_back(std::move(group));
  }
  std::erase_if(groups, [](const Group& group) { return group.head == nullptr; });
  return groups;
}

}  // namespace

Device::Device(const Token& token, const plugin::Settings& settings)
    : gpu_(Gpu::open(token, settings.memory_bytes)),
      share_(settings.memory_bytes != 0 ? settings.memory_bytes : gpu_->facts().memory),
      tf32_(wants_tf32(settings) && gpu_->facts().capability >= 80),
      blas_(*gpu_, token.cublas, tf32_),
      weight_memory_(*gpu_) {}

std::optional<Reason> Device::refusal(const Node& node) const {
  const Family family = family_of(node.op);
  if (family == Family::kNone) return plugin::unsupported("op " + std::to_string(node.op));
  if (node.op == STEPDOWN_OP_GATHER_GRADIENT && type_info(node.output.type).bytes == 2)
    return plugin::unsupported("16-bit sums", "float32 or float64");
  if (family == Family::kRecurrent && node.output.type != STEPDOWN_FLOAT32)
    return plugin::unsupported(std::string(type_info(node.output.type).name), "float32");
  for (const Type type : {node.inputs[0].type, node.output.type}) {
    const bool multiplies = family == Family::kMatMul || family == Family::kConvolution;
    if (type_info(type).bytes == 0 ||
        (multiplies && (!is_float(type) || type == STEPDOWN_BFLOAT16))) {
      return plugin::unsupported(std::string(type_info(type).name), "float32, float16 or float64");
    }
  }
  return std::nullopt;
}

View Device::lower(Builder& builder, const Node& node, Tail tail) {
  switch (family_of(node.op)) {
    case Family::kConvolution: return convolve(builder, node, tail);
    case Family::kMatMul: return apply_tail(builder, lower_matmul(builder, node), tail);
    case Family::kRows: return apply_tail(builder, lower_rows(builder, node), tail);
    case Family::kPool: return apply_tail(builder, lower_pool(builder, node), tail);
    case Family::kRecurrent: return apply_tail(builder, lower_recurrent(builder, node), tail);
    case Family::kMovement: return lower_movement(builder, node);
    default: {
      const View result = lower_elementwise(builder, node, tail);
      return apply_tail(builder, result, tail);
    }
  }
}

std::unique_ptr<plugin::Program> Device::compile(plugin::Subgraph subgraph) {
  Builder builder(*gpu_, blas_, weights_, subgraph, share_);
  for (const Group& group : group_nodes(subgraph)) {
    builder.begin(*group.head);
    try {
      builder.define(group.result(), lower(builder, *group.head, group.tail));
    } catch (const plugin::Failure& failure) {
      throw plugin::Failure(failure.status(), failure.reason(), group.head->id());
    }
  }
  return builder.finish(weight_memory_);
}

void Device::copy(void* queue, stepdown_direction direction, plugin::Buffer to, plugin::Buffer from,
                  std::uint64_t bytes) {
  Queue& own = *static_cast<Queue*>(queue);
  std::byte* target = plugin::host_address(to);
  std::byte* source = plugin::host_address(from);
  switch (direction) {
    case STEPDOWN_HOST_TO_DEVICE: return gpu_->upload(own, target, source, bytes);
    case STEPDOWN_DEVICE_TO_HOST: return gpu_->download(own, target, source, bytes);
    default: return gpu_->copy(own, target, source, bytes);
  }
}

}  // namespace stepdown::cuda
