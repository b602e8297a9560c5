// Chains of element-by-element ops, and copies.

#include <cstring>

#include "common/numbers.hpp"
#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

// A floating-point constant of one element travels with the launch.
std::optional<double> immediate(const Value& value) {
  if (value.count() != 1 || value.data.empty() || !is_float(value.type)) return std::nullopt;
  return plugin::visit_type(value.type, [&](auto element) {
    std::memcpy(&element, value.data.data(), sizeof element);
    return plugin::convert<double>(element);
  });
}

// One launch, which visits the result's elements in the order in which they lie.
class Chain {
 public:
  Chain(Builder& builder, const View& result)
      : builder_(builder), order_(result.order()), views_{result} {
    parameters_.count = result.count();
    parameters_.result = {{nullptr, result.type}, result.select(order_).indexer()};
  }

  int read(const View& view) {
    if (operands_ == 0) computed_as_ = view.type;
    parameters_.operands[operands_] = {{nullptr, view.type},
                                       view.broadcast(views_[0].shape).select(order_).indexer()};
    views_.push_back(view);
    bound_[operands_] = views_.size() - 1;
    return operands_++;
  }

  int read(const Value& value) {
    const std::optional<double> number = immediate(value);
    if (!number) return read(builder_.view(value));
    if (operands_ == 0) computed_as_ = value.type;
    parameters_.operands[operands_].value = *number;
    return operands_++;
  }

  [[nodiscard]] bool has_room() const {
    return operands_ < kMostOperands && parameters_.instruction_count < kMostInstructions;
  }

  void then(const Instruction& instruction) {
    parameters_.instructions[parameters_.instruction_count++] = instruction;
  }

  void then(const Link& link) {
    Instruction instruction{link.node->op};
    if (link.node->inputs.size() == 2)
      instruction = {link.node->op, read(link.other()), link.through == 1};
    for (const plugin::Attribute& attribute : link.node->attributes.all()) {
      (attribute.id == STEPDOWN_ATTR_BETA ? instruction.beta : instruction.alpha) = attribute.real;
    }
    then(instruction);
  }

  // Takes as many links as there is room for.
  void launch(Tail& tail) {
    for (; !tail.empty() && has_room(); tail = tail.subspan(1)) then(tail.front());
    launch();
  }

  void launch() {
    builder_.launch(for_type(Kernel::elementwise_f32, computed_as_),
                    (parameters_.count + kElementsPerThread - 1) / kElementsPerThread, parameters_,
                    views_, [bound = bound_](Elementwise& p, std::span<const Address> at) {
                      p.result.at.data = at[0];
                      for (int i = 0; i < kMostOperands; ++i) {
                        if (bound[i] != 0) p.operands[i].at.data = at[bound[i]];
                      }
                    });
  }

 private:
  Builder& builder_;
  strides::Order order_;
  std::vector<View> views_;
  std::array<std::size_t, kMostOperands> bound_{};  // The view of each operand, or 0.
  int operands_ = 0;
  Type computed_as_ = 0;
  Elementwise parameters_;
};

// The axis along which neighbours are adjacent in memory, if it is long enough to fill a warp's
// access reasonably.
std::optional<std::size_t> contiguous_axis(const View& view) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 1 && view.shape[axis] >= kTile / 4) return axis;
  }
  return std::nullopt;
}

// Joins neighbouring axes that are one run in both views: NCHW to NHWC is one matrix per image.
void merge_axes(View& from, View& to) {
  for (std::size_t axis = from.shape.size(); axis-- > 1;) {
    const auto runs_on = [axis](const View& view) {
      return view.strides[axis - 1] == view.strides[axis] * view.shape[axis];
    };
    if (!runs_on(from) || !runs_on(to)) continue;
    for (View* view : {&from, &to}) {
      view->shape[axis] *= view->shape[axis - 1];
      view->shape.erase(view->shape.begin() + static_cast<std::ptrdiff_t>(axis - 1));
      view->strides.erase(view->strides.begin() + static_cast<std::ptrdiff_t>(axis - 1));
    }
  }
}

bool copy_in_tiles(Builder& builder, View from, View to) {
  merge_axes(from, to);
  const std::optional<std::size_t> read = contiguous_axis(from);
  const std::optional<std::size_t> written = contiguous_axis(to);
  if (!read || !written || read == written) return false;
  strides::Order rest = to.order();
  std::erase_if(rest, [&](std::size_t axis) { return axis == read || axis == written; });
  const auto tiles = [&](std::size_t axis) {
    return Divisor::of((to.shape[axis] + kTile - 1) / kTile);
  };
  Transpose p{.read_tiles = tiles(*read),
              .written_tiles = tiles(*written),
              .read_size = to.shape[*read],
              .written_size = to.shape[*written],
              .from_stride = from.strides[*written],
              .to_stride = to.strides[*read],
              .from_rest = from.select(rest).indexer(),
              .to_rest = to.select(rest).indexer()};
  p.tiles = p.read_tiles.value * p.written_tiles.value * to.select(rest).count();
  builder.launch(for_width(Kernel::transpose_1, to.width()), p.tiles * kThreads, p, {from, to},
                 [](Transpose& bound, std::span<const Address> at) {
                   bound.from = at[0];
                   bound.to = at[1];
                 });
  return true;
}

// A result lies as its first full-sized input does, so that both are read in order.
strides::Order order_for(Builder& builder, const Node& node) {
  for (const Value& input : node.inputs) {
    if (input.constant == 0 && input.shape == node.output.shape) return builder.view(input).order();
  }
  return strides::row_major_order(node.output.shape.size());
}

}  // namespace

bool is_elementwise(plugin::Op op) {
  return (op >= STEPDOWN_OP_ABS && op <= STEPDOWN_OP_RELU) ||
         (op >= STEPDOWN_OP_FLOOR && op <= STEPDOWN_OP_CLIP) || op == STEPDOWN_OP_CAST ||
         (op >= STEPDOWN_OP_ADD && op <= STEPDOWN_OP_WHERE) ||
         (op >= STEPDOWN_OP_GELU && op <= STEPDOWN_OP_HARD_SWISH);
}

View lower_elementwise(Builder& builder, const Node& node, Tail& tail) {
  View result = builder.allocate(node.output.type, node.output.shape, order_for(builder, node));
  if (node.op == STEPDOWN_OP_WHERE) {
    Chain chain(builder, result.bits());
    for (const Value& input : node.inputs) chain.read(builder.view(input).bits());
    chain.then({STEPDOWN_OP_WHERE, 1});
    chain.launch();
    return result;
  }
  Chain chain(builder, result);
  chain.read(node.inputs[0]);
  if (node.op != STEPDOWN_OP_CAST) chain.then(Link{&node, 0});
  // What follows a cast is computed in another type.
  node.inputs[0].type == node.output.type ? chain.launch(tail) : chain.launch();
  return result;
}

View apply_tail(Builder& builder, const View& result, Tail tail, const Value* channel_bias) {
  while (channel_bias != nullptr || !tail.empty()) {
    Chain chain(builder, result);
    chain.read(result);
    if (channel_bias != nullptr) {
      View bias = builder.view(*std::exchange(channel_bias, nullptr));
      bias.shape.resize(result.shape.size() - 1, 1);
      bias.strides.resize(result.shape.size() - 1, 0);
      chain.then({STEPDOWN_OP_ADD, chain.read(bias)});
    }
    chain.launch(tail);
  }
  return result;
}

void copy(Builder& builder, const View& from, const View& to) {
  if (copy_in_tiles(builder, from.broadcast(to.shape), to)) return;
  Chain chain(builder, to.bits());
  chain.read(from.bits());
  chain.launch();
}

void fill(Builder& builder, double value, const View& to) {
  const Elementwise p{.count = to.count(),
                      .result = {{nullptr, to.type}, to.indexer()},
                      .operands = {{.value = value}}};
  builder.launch(
      for_type(Kernel::elementwise_f32, to.type),
      (p.count + kElementsPerThread - 1) / kElementsPerThread, p, {to},
      [](Elementwise& bound, std::span<const Address> at) { bound.result.at.data = at[0]; });
}

}  // namespace stepdown::cuda
