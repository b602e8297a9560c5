#include "core/graph/passes/composites.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/graph/algebra.hpp"
#include "core/graph/passes/decompositions.hpp"

namespace stepdown::core {
namespace {

// ---- Gated activations: x * outer(gate(inner(x))) ----
//
// Exporters order and group the arithmetic around the gate in many ways. Rather than list them,
// the arithmetic is evaluated at a few points and compared with the formula.

struct Gated {
  Op op;
  Op gate;
  double (*inner)(double x);
  double (*outer)(double gate);
  double clip_high = 0;
};

constexpr Gated kGated[] = {
    {STEPDOWN_OP_GELU, STEPDOWN_OP_ERF, [](double x) { return x / std::numbers::sqrt2; },
     [](double gate) { return (1 + gate) / 2; }},
    {STEPDOWN_OP_GELU_TANH, STEPDOWN_OP_TANH,
     [](double x) { return kTanhScale * (x + kTanhCubic * x * x * x); },
     [](double gate) { return (1 + gate) / 2; }},
    {STEPDOWN_OP_SWISH, STEPDOWN_OP_SIGMOID, [](double x) { return x; },
     [](double gate) { return gate; }},
    {STEPDOWN_OP_HARD_SWISH, STEPDOWN_OP_CLIP, [](double x) { return x / 6 + 0.5; },
     [](double gate) { return gate; }, 1},
    {STEPDOWN_OP_HARD_SWISH, STEPDOWN_OP_CLIP, [](double x) { return x + 3; },
     [](double gate) { return gate / 6; }, 6},
};

constexpr int kDeepestFormula = 6;

bool is_arithmetic(Value value) {
  return value.op() >= STEPDOWN_OP_ADD && value.op() <= STEPDOWN_OP_DIV;
}

struct Point {
  Value x;
  double x_is;
  Value gate;
  double gate_is;
};

// NaN if `value` depends on anything but the point and scalars.
double evaluate(Value value, const Point& at, int depth = kDeepestFormula) {
  if (value == at.x) return at.x_is;
  if (value == at.gate) return at.gate_is;
  if (!is_arithmetic(value) || depth == 0) return value.scalar().value_or(NAN);
  const double a = evaluate(value.input(0), at, depth - 1);
  if (std::isnan(a)) return a;
  const double b = evaluate(value.input(1), at, depth - 1);
  switch (value.op()) {
    case STEPDOWN_OP_ADD: return a + b;
    case STEPDOWN_OP_SUB: return a - b;
    case STEPDOWN_OP_MUL: return a * b;
    default: return a / b;
  }
}

bool computes(const Gated& form, Value root, Value gate, Value x) {
  if (x.type() != root.type() || !x.has_shape_of(root)) return false;
  // The model's constants are rounded to its type.
  const std::size_t bytes = type_info(x.type()).bytes;
  const double tolerance = bytes == 2 ? 4e-3 : (bytes == 4 ? 1e-6 : 1e-14);
  const auto close = [&](double got, double wanted) {
    return std::fabs(got - wanted) <= tolerance * std::fabs(wanted);
  };
  constexpr std::array<std::array<double, 2>, 5> kPoints{
      {{1e-4, 0.9}, {0.37, -0.41}, {-1.3, 0.23}, {41, 1e-3}, {-3e4, 0.61}}};
  return std::all_of(kPoints.begin(), kPoints.end(), [&](const auto& numbers) {
    const Point at{x, numbers[0], gate, numbers[1]};
    return close(evaluate(gate.input(0), at), form.inner(at.x_is)) &&
           close(evaluate(root, at), at.x_is * form.outer(at.gate_is));
  });
}

Value gated_by(Value root, Value gate) {
  for (const Gated& form : kGated) {
    if (form.gate != gate.op()) continue;
    const Attributes& attributes = gate.attributes();
    if (form.gate == STEPDOWN_OP_CLIP && (attributes.real(STEPDOWN_ATTR_ALPHA) != 0 ||
                                          attributes.real(STEPDOWN_ATTR_BETA) != form.clip_high)) {
      continue;
    }
    // Every path from the gate leads to x.
    Value x = gate.input(0);
    for (int depth = 0; depth <= kDeepestFormula; ++depth) {
      if (computes(form, root, gate, x)) return apply(form.op, x);
      if (!is_arithmetic(x)) break;
      x = x.input(x.input(0).is_constant() ? 1 : 0);
    }
  }
  return {};
}

Value gated_activation(Value root, Value part, int depth = 4) {
  if (!is_arithmetic(part)) return gated_by(root, part);
  if (depth == 0) return {};
  const Value found = gated_activation(root, part.input(0), depth - 1);
  return found ? found : gated_activation(root, part.input(1), depth - 1);
}

// ---- Normalisations ----

// The one axis that `value` reduces with `op`.
std::optional<std::size_t> reduced_axis(Value value, Op op) {
  if (value.op() != op) return std::nullopt;
  const Shape& axes = value.attributes().list(STEPDOWN_ATTR_AXES);
  if (axes.size() != 1) return std::nullopt;
  return static_cast<std::size_t>(axes[0]);
}

// x, if `value` is x - op(x) along the axis.
Value centred(Value value, Op op, std::size_t axis) {
  const bool matches = value.op() == STEPDOWN_OP_SUB && reduced_axis(value.input(1), op) == axis &&
                       value.input(1).input(0) == value.input(0);
  return matches ? value.input(0) : Value();
}

Value softmax(Value top, Value bottom) {
  const std::optional<std::size_t> axis = reduced_axis(bottom, STEPDOWN_OP_REDUCE_SUM);
  if (!axis || top.op() != STEPDOWN_OP_EXP || bottom.input(0) != top) return {};
  const Value x = centred(top.input(0), STEPDOWN_OP_REDUCE_MAX, *axis);
  return x ? along(STEPDOWN_OP_SOFTMAX, x, *axis) : Value();
}

struct RootOfMean {
  Value left, right;
  double epsilon;
};

// If `value` is sqrt(mean(left * right) + epsilon), over the last axis.
std::optional<RootOfMean> root_of_mean(Value value) {
  if (value.rank() == 0 || value.op() != STEPDOWN_OP_SQRT) return std::nullopt;
  const Value sum = value.input(0);
  if (sum.op() != STEPDOWN_OP_ADD) return std::nullopt;
  const std::size_t side = sum.input(0).is_constant() ? 1 : 0;
  const Value mean = sum.input(side);
  const std::optional<double> epsilon = sum.input(1 - side).scalar();
  if (!epsilon || reduced_axis(mean, STEPDOWN_OP_REDUCE_MEAN) != value.rank() - 1)
    return std::nullopt;
  const Value product = mean.input(0);
  if (product.op() != STEPDOWN_OP_MUL) return std::nullopt;
  return RootOfMean{product.input(0), product.input(1), *epsilon};
}

// A layer norm is the RMS norm of what is centred.
Value plain_norm(Value top, Value bottom) {
  const std::optional<RootOfMean> spread = root_of_mean(bottom);
  if (!spread || top.rank() != bottom.rank()) return {};
  const std::size_t last = top.rank() - 1;
  const auto before_centring = [&](Value each) {
    return centred(each, STEPDOWN_OP_REDUCE_MEAN, last);
  };
  const Value x = before_centring(top);
  if (x && before_centring(spread->left) == x && before_centring(spread->right) == x)
    return layer_norm(x, spread->epsilon);
  if (spread->left != top || spread->right != top) return {};
  return rms_norm(top, filled(top.builder(), {top.type(), {top.size(last)}}, 1), spread->epsilon);
}

Value normalisation(Value root) {
  const auto quotient = [&](Value top, Value bottom) {
    if (!top.has_shape_of(root)) return Value();
    const Value found = softmax(top, bottom);
    return found ? found : plain_norm(top, bottom);
  };
  if (root.op() == STEPDOWN_OP_DIV) return quotient(root.input(0), root.input(1));
  for (const std::size_t side : {0, 1}) {
    const Value reciprocal = root.input(side);
    if (reciprocal.op() == STEPDOWN_OP_DIV && reciprocal.input(0).scalar() == 1.0) {
      return quotient(root.input(1 - side), reciprocal.input(1));
    }
  }
  return {};
}

}  // namespace

Value recognise_composite(Value root) {
  if (!is_float(root.type()) || (root.op() != STEPDOWN_OP_MUL && root.op() != STEPDOWN_OP_DIV)) {
    return {};
  }
  const Value found = normalisation(root);
  return found ? found : gated_activation(root, root);
}

}  // namespace stepdown::core
