#include "core/graph/passes/gradients.hpp"

#include <algorithm>
#include <numbers>

#include "core/graph/algebra.hpp"
#include "core/graph/passes/decompositions.hpp"

namespace stepdown::core {
namespace {

using Size = std::int64_t;

// The gradient that reaches input `index` of y, if g is that of y. Empty if it is zero.
struct Edge {
  Value y;
  Value g;
  std::size_t index;

  [[nodiscard]] Value x() const { return y.input(index); }
  [[nodiscard]] const Attributes& attributes() const { return y.node().attributes; }
  [[nodiscard]] Value number(double value) const { return scalar_like(g, value); }
  [[nodiscard]] Value only_if(Value condition) const { return where(condition, g, number(0)); }
};

Value sum(Value x, Shape axes) { return reduce(STEPDOWN_OP_REDUCE_SUM, x, std::move(axes)); }

// Undoes broadcasting.
Value summed_to(Value g, const Shape& shape) {
  const std::size_t missing = g.rank() - shape.size();
  Shape axes;
  for (std::size_t axis = 0; axis < g.rank(); ++axis) {
    if (g.shape()[axis] != 1 && (axis < missing || shape[axis - missing] == 1))
      axes.push_back(static_cast<Size>(axis));
  }
  return reshape(sum(g, std::move(axes)), shape);
}

Value of_function(const Edge& e) {
  const Value x = e.x();
  const auto& [y, g, index] = e;
  const auto alpha = [&] { return e.attributes().real(STEPDOWN_ATTR_ALPHA); };
  const auto bell = [&](double width) { return apply(STEPDOWN_OP_EXP, x * x * -width); };
  switch (y.op()) {
    case STEPDOWN_OP_ABS: return g * apply(STEPDOWN_OP_SIGN, x);
    case STEPDOWN_OP_NEG: return apply(STEPDOWN_OP_NEG, g);
    case STEPDOWN_OP_RELU: return e.only_if(less(e.number(0), y));
    case STEPDOWN_OP_SQRT: return g * 0.5 / y;
    case STEPDOWN_OP_EXP: return g * y;
    case STEPDOWN_OP_LOG: return g / x;
    case STEPDOWN_OP_ERF: return g * bell(1) * (2 * std::numbers::inv_sqrtpi);
    case STEPDOWN_OP_SIN: return g * apply(STEPDOWN_OP_COS, x);
    case STEPDOWN_OP_COS: return g * apply(STEPDOWN_OP_SIN, x) * -1;
    case STEPDOWN_OP_ATAN: return g / (x * x + 1);
    case STEPDOWN_OP_TANH: return g * (e.number(1) - y * y);
    case STEPDOWN_OP_SIGMOID: return g * (y - y * y);
    case STEPDOWN_OP_SOFTPLUS: return g * apply(STEPDOWN_OP_SIGMOID, x);
    case STEPDOWN_OP_LEAKY_RELU: return where(less(e.number(0), x), g, g * alpha());
    case STEPDOWN_OP_ELU: return where(less(e.number(0), x), g, g * (y + alpha()));
    case STEPDOWN_OP_CLIP:
      return e.only_if(apply(STEPDOWN_OP_MIN, less(e.number(alpha()), y),
                             less(y, e.number(e.attributes().real(STEPDOWN_ATTR_BETA)))));
    case STEPDOWN_OP_GELU:
      return g * (apply(STEPDOWN_OP_ERF, x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5 +
                  x * bell(0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
    case STEPDOWN_OP_GELU_TANH: {
      constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      const Value square = x * x;
      const Value gate = apply(STEPDOWN_OP_SIGMOID, x * (square * (0.044715 * kScale) + kScale));
      return g * (gate + y * (e.number(1) - gate) * (square * (3 * 0.044715 * kScale) + kScale));
    }
    case STEPDOWN_OP_SWISH: return g * (y + apply(STEPDOWN_OP_SIGMOID, x) * (e.number(1) - y));
    case STEPDOWN_OP_HARD_SWISH:
      return where(less(apply(STEPDOWN_OP_ABS, x), e.number(3)), g * (x * (1.0 / 3) + 0.5),
                   e.only_if(less(e.number(0), x)));
    default: return {};  // Steps.
  }
}

Value of_cast(const Edge& e) { return cast(e.g, e.x().type()); }

Value of_pair(const Edge& e) {
  const auto& [y, g, index] = e;
  const Value other = y.input(1 - index);
  const auto negated = [&](Value whole) {
    return apply(STEPDOWN_OP_NEG, summed_to(whole, e.x().shape()));
  };
  Value whole = g;
  switch (y.op()) {
    case STEPDOWN_OP_ADD: break;
    case STEPDOWN_OP_SUB: return index == 0 ? summed_to(g, e.x().shape()) : negated(g);
    case STEPDOWN_OP_MUL: whole = g * other; break;
    case STEPDOWN_OP_DIV:
      return index == 0 ? summed_to(g / other, e.x().shape()) : negated(g * y) / e.x();
    case STEPDOWN_OP_POW:
      // A power of 0 doesn't change with the exponent, but 0 * log(0) would be NaN.
      whole = index == 0 ? g * other * apply(STEPDOWN_OP_POW, e.x(), other + -1)
                         : g * y *
                               apply(STEPDOWN_OP_LOG,
                                     where(equal(other, e.number(0)), e.number(1), other));
      break;
    default: whole = where(equal(e.x(), other), g * 0.5, e.only_if(equal(e.x(), y)));
  }
  return summed_to(whole, e.x().shape());
}

Value of_where(const Edge& e) {
  return summed_to(e.index == 1 ? e.only_if(e.y.input(0)) : where(e.y.input(0), e.number(0), e.g),
                   e.x().shape());
}

Value of_slice(const Edge& e) {
  Value g = e.g;
  Shape before = e.attributes().list(STEPDOWN_ATTR_STARTS);
  Shape after;
  for (std::size_t axis = 0; axis < g.rank(); ++axis) {
    const Size stride = e.attributes().list(STEPDOWN_ATTR_STRIDES)[axis];
    const Size span = (g.shape()[axis] - 1) * std::abs(stride) + 1;
    if (stride < 0) g = reversed(g, axis), before[axis] -= span - 1;
    if (std::abs(stride) > 1) {  // Zeros go between the elements.
      Shape shape = g.shape();
      shape[axis] *= std::abs(stride);
      Shape gaps(g.rank() + 1, 0);
      gaps[axis + 1] = std::abs(stride) - 1;
      g = slice_axis(
          reshape(pad(unsqueezed(g, axis + 1), Shape(gaps.size(), 0), gaps, e.number(0)), shape),
          axis, 0, span);
    }
    after.push_back(e.x().shape()[axis] - before[axis] - span);
  }
  return pad(g, std::move(before), std::move(after), e.number(0));
}

Value of_movement(const Edge& e) {
  const auto& [y, g, index] = e;
  const Shape& shape = e.x().shape();
  switch (y.op()) {
    case STEPDOWN_OP_RESHAPE: return reshape(g, shape);
    case STEPDOWN_OP_TRANSPOSE: {
      Shape back(shape.size());
      for (Size axis = 0; axis < std::ssize(shape); ++axis)
        back[e.attributes().list(STEPDOWN_ATTR_AXES)[axis]] = axis;
      return transpose(g, std::move(back));
    }
    case STEPDOWN_OP_SLICE: return of_slice(e);
    case STEPDOWN_OP_EXPAND: return summed_to(g, shape);
    case STEPDOWN_OP_CONCAT: {
      const std::size_t axis = e.attributes().axis();
      Size start = 0;
      for (std::size_t i = 0; i < index; ++i) start += y.input(i).shape()[axis];
      return slice_axis(g, axis, start, shape[axis]);
    }
    case STEPDOWN_OP_PAD: {
      const Value inside = slice(g, e.attributes().list(STEPDOWN_ATTR_PADS_BEFORE),
                                 Shape(g.rank(), 1), y.input(0).shape());
      return index == 0 ? inside : summed_to(g, {}) - summed_to(inside, {});
    }
    default:
      return g.builder().emit(STEPDOWN_OP_GATHER_GRADIENT, {g, y.input(1)}, e.attributes(),
                              e.x().node().type);
  }
}

Value of_reduction(const Edge& e) {
  const auto& [y, g, index] = e;
  if (y.op() == STEPDOWN_OP_REDUCE_SUM) return expand(g, e.x().shape());
  if (y.op() == STEPDOWN_OP_REDUCE_MEAN)
    return expand(g * (static_cast<double>(y.count()) / static_cast<double>(e.x().count())),
                  e.x().shape());
  const Value winners = cast(equal(e.x(), y), g.type());
  return winners * (g / sum(winners, e.attributes().list(STEPDOWN_ATTR_AXES)));
}

Value of_cumulative_sum(const Edge& e) {
  const std::size_t axis = e.attributes().axis();
  return reversed(along(STEPDOWN_OP_CUMULATIVE_SUM, reversed(e.g, axis), axis), axis);
}

Value of_product(const Edge& e) {
  Value a = e.y.input(0);
  const Value b = e.y.input(1);
  Value g = e.g;
  const bool turns_a = e.attributes().integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const bool turns_b = e.attributes().integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  if (e.index == 0)
    return summed_to(turns_a ? matmul(b, g, turns_b, true) : matmul(g, b, false, !turns_b),
                     a.shape());
  if (b.rank() == 2 && !turns_a) {  // One product then sums over the batch too.
    a = reshape(a, {a.count() / a.shape().back(), a.shape().back()});
    g = reshape(g, {a.shape()[0], g.shape().back()});
  }
  return summed_to(turns_b ? matmul(g, a, true, turns_a) : matmul(a, g, !turns_a, false),
                   b.shape());
}

// The transposed convolution, and zeros for the ends that no window reached.
Value spread_back(Value g, Value weights, Attributes attributes, const Shape& shape) {
  Shape after;
  Shape unreached(shape.size(), 0);
  for (std::size_t i = 0; i + 2 < shape.size(); ++i) {
    const Size full =
        (g.shape()[i + 2] - 1) * attributes.list(STEPDOWN_ATTR_STRIDES)[i] +
        window_extent(weights.shape()[i + 2], attributes.list(STEPDOWN_ATTR_DILATIONS)[i]);
    const Size spare = full - attributes.list(STEPDOWN_ATTR_PADS_BEFORE)[i] - shape[i + 2];
    after.push_back(std::max<Size>(spare, 0));
    unreached[i + 2] = after.back() - spare;
  }
  attributes.set({STEPDOWN_ATTR_PADS_AFTER, after});
  return pad(g.builder().emit(STEPDOWN_OP_CONV_TRANSPOSE, {g, weights}, attributes),
             Shape(shape.size(), 0), unreached, scalar_like(g, 0));
}

Value of_convolution(const Edge& e) {
  const auto& [y, g, index] = e;
  const bool is_plain = y.op() == STEPDOWN_OP_CONV;
  if (index == 0)
    return is_plain ? spread_back(g, y.input(1), e.attributes(), e.x().shape())
                    : g.builder().emit(STEPDOWN_OP_CONV, {g, y.input(1)}, e.attributes());
  if (index == 1) {
    return g.builder().emit(STEPDOWN_OP_CONV_WEIGHT_GRADIENT,
                            is_plain ? std::vector{g, y.input(0)} : std::vector{y.input(0), g},
                            e.attributes(), e.x().node().type);
  }
  Shape channels(g.rank() - 1, 1);
  channels[0] = g.shape()[1];
  return reshape(summed_to(g, channels), e.x().shape());
}

Value of_max_pool(const Edge& e) {
  return e.g.builder().emit(STEPDOWN_OP_MAX_POOL_GRADIENT, {e.g, e.x()}, e.attributes(),
                            e.x().node().type);
}

Value of_average_pool(const Edge& e) {
  Builder& builder = e.g.builder();
  Attributes pooling = e.attributes();
  Value g = e.g;
  if (pooling.integer(STEPDOWN_ATTR_COUNT_PADS) == 0) {
    Shape plane = e.x().shape();
    plane[0] = plane[1] = 1;
    pooling.set({STEPDOWN_ATTR_COUNT_PADS, {1}});
    g = g /
        builder.emit(STEPDOWN_OP_AVERAGE_POOL, {filled(builder, {g.type(), plane}, 1)}, pooling);
  }
  Attributes window{{STEPDOWN_ATTR_GROUPS, {g.shape()[1]}}};
  for (const stepdown_attribute_id id :
       {STEPDOWN_ATTR_STRIDES, STEPDOWN_ATTR_DILATIONS, STEPDOWN_ATTR_PADS_BEFORE})
    window.set({id, pooling.list(id)});
  Shape taps = pooling.list(STEPDOWN_ATTR_KERNEL);
  const double share = 1 / static_cast<double>(element_count(taps));
  taps.insert(taps.begin(), {g.shape()[1], 1});
  return spread_back(g, filled(builder, {g.type(), taps}, share), window, e.x().shape());
}

Value of_softmax(const Edge& e) {
  const auto& [y, g, index] = e;
  const Shape& axis = e.attributes().list(STEPDOWN_ATTR_AXIS);
  return y.op() == STEPDOWN_OP_SOFTMAX ? y * (g - sum(g * y, axis))
                                       : g - apply(STEPDOWN_OP_EXP, y) * sum(g, axis);
}

Value of_layer_norm(const Edge& e) {
  if (e.index == 2) return summed_to(e.g, e.x().shape());
  const Value x = e.y.input(0);
  const double epsilon = e.attributes().real(STEPDOWN_ATTR_EPSILON);
  if (e.index == 1) return summed_to(e.g * layer_norm(x, epsilon), e.x().shape());
  const auto mean = [](Value of) {
    return reduce(STEPDOWN_OP_REDUCE_MEAN, of, {std::ssize(of.shape()) - 1});
  };
  const Value centred = x - mean(x);
  const Value variance = mean(centred * centred) + epsilon;
  const Value g = e.g * e.y.input(1);
  return (g - mean(g) - centred * (mean(g * centred) / variance)) / power(variance, 0.5);
}

struct Derivation {
  Op first;  // A run of ops, as ops.h numbers them.
  Op last;
  Value (*gradient)(const Edge&);
};

constexpr Derivation kRules[] = {
    {STEPDOWN_OP_ABS, STEPDOWN_OP_CLIP, of_function},
    {STEPDOWN_OP_CAST, STEPDOWN_OP_CAST, of_cast},
    {STEPDOWN_OP_ADD, STEPDOWN_OP_DIV, of_pair},
    {STEPDOWN_OP_POW, STEPDOWN_OP_MAX, of_pair},
    {STEPDOWN_OP_WHERE, STEPDOWN_OP_WHERE, of_where},
    {STEPDOWN_OP_RESHAPE, STEPDOWN_OP_GATHER, of_movement},
    {STEPDOWN_OP_REDUCE_SUM, STEPDOWN_OP_REDUCE_MEAN, of_reduction},
    {STEPDOWN_OP_REDUCE_MIN, STEPDOWN_OP_REDUCE_MAX, of_reduction},
    {STEPDOWN_OP_CUMULATIVE_SUM, STEPDOWN_OP_CUMULATIVE_SUM, of_cumulative_sum},
    {STEPDOWN_OP_MATMUL, STEPDOWN_OP_MATMUL, of_product},
    {STEPDOWN_OP_CONV, STEPDOWN_OP_CONV_TRANSPOSE, of_convolution},
    {STEPDOWN_OP_MAX_POOL, STEPDOWN_OP_MAX_POOL, of_max_pool},
    {STEPDOWN_OP_AVERAGE_POOL, STEPDOWN_OP_AVERAGE_POOL, of_average_pool},
    {STEPDOWN_OP_GELU, STEPDOWN_OP_HARD_SWISH, of_function},
    {STEPDOWN_OP_SOFTMAX, STEPDOWN_OP_LOG_SOFTMAX, of_softmax},
    {STEPDOWN_OP_LAYER_NORM, STEPDOWN_OP_LAYER_NORM, of_layer_norm},
    {STEPDOWN_OP_ATAN, STEPDOWN_OP_ATAN, of_function},
};

const Derivation* rule_for(Op op) {
  const auto covers = [op](const Derivation& each) { return op >= each.first && op <= each.last; };
  const auto* rule = std::ranges::find_if(kRules, covers);
  return rule != std::end(kRules) ? rule : nullptr;
}

class Backpropagation {
 public:
  Backpropagation(Value result, const std::vector<Value>& weights)
      : builder_(result.builder()),
        varies_(builder_.graph().nodes.size(), false),
        sums_(varies_.size()) {
    for (const Value& weight : weights) varies_[weight.id()] = true;
    sums_[result.id()] = scalar_like(result, 1);
    sweep(0, result.id() + 1);
    if (!missing_.origins.empty()) throw missing_;
    builder_.set_origins({});
  }

  [[nodiscard]] Value gradient_of(Value x) const { return sums_[x.id()]; }

 private:
  // Through the nodes from `first` up to `end`, last one first.
  void sweep(NodeId first, NodeId end) {
    for (NodeId id = first; id < end; ++id) note_if_varying(id);
    for (NodeId id = end; id-- > first;) {
      const Value y(builder_, id);
      if (varies_[id] && sums_[id] && y.op() != kLeaf) pass_back(y);
    }
  }

  // Whether it changes smoothly with the weights. A quantised tensor counts, so that it is refused.
  void note_if_varying(NodeId id) {
    const Node& node = builder_.graph().nodes[id];
    if (!is_float(node.type.type) && node.op != STEPDOWN_OP_QUANTIZE) return;
    if (std::ranges::any_of(node.inputs, [&](NodeId input) { return bool{varies_[input]}; }))
      varies_[id] = true;
  }

  void pass_back(Value y) {
    const std::vector<Origin>& origins = y.node().origins;
    builder_.set_origins(origins);
    const Derivation* rule = rule_for(y.op());
    // The parts of a quantised op round, and would silently give a gradient of 0.
    if (rule == nullptr && op_info(y.op()).is_composite() && !is_quantised(y.op()))
      return pass_through_parts(y);
    if (rule == nullptr)
      missing_.origins.insert(missing_.origins.begin(), origins.begin(), origins.end());

    for (std::size_t i = 0; i < y.input_count(); ++i) {
      const Value x = y.input(i);
      if (!varies_[x.id()]) continue;
      // Past an op without a rule, anything will do to find the others.
      add_gradient(x, rule != nullptr ? rule->gradient({y, sums_[y.id()], i}) : x);
    }
  }

  // The parts are computed beside the composite, since their gradients need what lies between them.
  void pass_through_parts(Value y) {
    const NodeId first = builder_.graph().nodes.size();
    const Value whole = decompose(y);
    const NodeId end = builder_.graph().nodes.size();
    varies_.resize(end, false);
    sums_.resize(end);
    add_gradient(whole, sums_[y.id()]);
    sweep(first, end);
  }

  void add_gradient(Value x, Value g) {
    Value& sum = sums_[x.id()];
    if (g) sum = sum ? sum + g : g;
  }

  Builder& builder_;
  std::vector<bool> varies_;  // Both by NodeId.
  std::vector<Value> sums_;
  NoGradient missing_;
};

}  // namespace

std::vector<Value> gradients(Value result, const std::vector<Value>& weights) {
  const Backpropagation done(result, weights);
  std::vector<Value> wanted;
  wanted.reserve(weights.size());
  for (const Value& weight : weights) wanted.push_back(done.gradient_of(weight));
  return wanted;
}

}  // namespace stepdown::core
