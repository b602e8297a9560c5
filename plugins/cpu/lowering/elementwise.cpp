// Element-by-element ops, on any layout.

#include <algorithm>
#include <cstring>

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

// For a loop whose result may be in the place of an input, but overlaps none otherwise.
#if defined(__GNUC__) && !defined(__clang__)
#define STEPDOWN_INDEPENDENT_TURNS _Pragma("GCC ivdep")
#else
#define STEPDOWN_INDEPENDENT_TURNS
#endif

namespace stepdown::cpu {
namespace {

using plugin::Node;
namespace math = arithmetic;

// ---- Kernels. The output's row is always contiguous. ----

// Steps that the compiler can see let it use vector instructions.
constexpr std::integral_constant<Size, 0> kStays;
constexpr std::integral_constant<Size, 1> kMoves;

template <class T, class Function>
void unary_row(const Row& row) {
  T* y = row.as<T>(0);
  const T* x = row.as<T>(1);
  const auto alpha = static_cast<T>(row.alpha);
  const auto beta = static_cast<T>(row.beta);
  for (std::int64_t i = 0, count = row.count, step = row.step[1]; i < count; ++i) {
    if constexpr (std::is_invocable_v<Function, T>) {
      y[i] = static_cast<T>(Function()(x[i * step]));
    } else {
      y[i] = Function()(x[i * step], alpha, beta);
    }
  }
}

template <class T, class Function>
void binary_row(const Row& shared) {
  using Result = std::invoke_result_t<Function, T, T>;
  const Row row = shared;  // A copy, which no store can change.
  const auto with_steps = [&](auto step_a, auto step_b) {
    for (Size line = 0; line < row.lines; ++line) {
      Result* y = row.as<Result>(0, line);
      const T* a = row.as<T>(1, line);
      const T* b = row.as<T>(2, line);
      STEPDOWN_INDEPENDENT_TURNS
      for (Size i = 0; i < row.count; ++i) y[i] = Function()(a[i * step_a], b[i * step_b]);
    }
  };
  // Without AVX, vectors do little for 64-bit integers.
  if constexpr (math::kReal<T> || sizeof(T) < sizeof(std::int64_t)) {
    if (row.step[1] == 1 && row.step[2] == 1) return with_steps(kMoves, kMoves);
    if (row.step[1] == 1 && row.step[2] == 0) return with_steps(kMoves, kStays);
    if (row.step[1] == 0 && row.step[2] == 1) return with_steps(kStays, kMoves);
  }
  with_steps(row.step[1], row.step[2]);
}

void multiply_add_row(const Row& shared) {
  const Row row = shared;
  const auto with_steps = [&](auto step_a, auto step_b, auto step_c) {
    for (Size line = 0; line < row.lines; ++line) {
      auto* y = row.as<float>(0, line);
      const float* a = row.as<float>(1, line);
      const float* b = row.as<float>(2, line);
      const float* c = row.as<float>(3, line);
      STEPDOWN_INDEPENDENT_TURNS
      for (Size i = 0; i < row.count; ++i) y[i] = a[i * step_a] * b[i * step_b] + c[i * step_c];
    }
  };
  const auto [step_y, step_a, step_b, step_c] = row.step;
  if (step_a == 1 && step_b == 1 && step_c == 1) return with_steps(kMoves, kMoves, kMoves);
  if (step_a == 1 && step_b == 1 && step_c == 0) return with_steps(kMoves, kMoves, kStays);
  if (step_a == 1 && step_b == 0 && step_c == 1) return with_steps(kMoves, kStays, kMoves);
  if (step_a == 1 && step_b == 0 && step_c == 0) return with_steps(kMoves, kStays, kStays);
  if (step_a == 0 && step_b == 1 && step_c == 1) return with_steps(kStays, kMoves, kMoves);
  if (step_a == 0 && step_b == 1 && step_c == 0) return with_steps(kStays, kMoves, kStays);
  with_steps(step_a, step_b, step_c);
}

// Elements are moved as bytes: their real type is not the integer that stands in for it. Both are
// read before one is chosen, so that nothing branches.
template <class Bits>
void where_row(const Row& row) {
  constexpr Size kWidth = sizeof(Bits);
  std::byte* y = row.data[0];
  const std::uint8_t* condition = row.as<std::uint8_t>(1);
  const std::byte* a = row.data[2];
  const std::byte* b = row.data[3];
  const Size count = row.count;
  const auto with_steps = [=](auto step, auto step_a, auto step_b) {
    STEPDOWN_INDEPENDENT_TURNS
    for (Size i = 0; i < count; ++i) {
      Bits if_true = 0;
      Bits if_false = 0;
      std::memcpy(&if_true, a + i * step_a * kWidth, kWidth);
      std::memcpy(&if_false, b + i * step_b * kWidth, kWidth);
      const auto mask = static_cast<Bits>(Bits{0} - Bits{condition[i * step] != 0});
      const auto chosen = static_cast<Bits>((if_true & mask) | (if_false & ~mask));
      std::memcpy(y + i * kWidth, &chosen, kWidth);
    }
  };
  if (kWidth == sizeof(float) && row.step[1] == 1) {
    if (row.step[2] == 1 && row.step[3] == 1) return with_steps(kMoves, kMoves, kMoves);
    if (row.step[2] == 1 && row.step[3] == 0) return with_steps(kMoves, kMoves, kStays);
    if (row.step[2] == 0 && row.step[3] == 1) return with_steps(kMoves, kStays, kMoves);
  }
  with_steps(row.step[1], row.step[2], row.step[3]);
}

template <class T>
RowKernel real_kernel(plugin::Op op) {
  const auto kernel = []<class Function>(Function) -> RowKernel { return unary_row<T, Function>; };
  switch (op) {
    case STEPDOWN_OP_ABS: return kernel([](T x) { return std::fabs(x); });
    case STEPDOWN_OP_NEG: return kernel([](T x) { return -x; });
    case STEPDOWN_OP_FLOOR: return kernel([](T x) { return std::floor(x); });
    case STEPDOWN_OP_CEIL: return kernel([](T x) { return std::ceil(x); });
    case STEPDOWN_OP_ROUND: return kernel([](T x) { return std::rint(x); });
    case STEPDOWN_OP_SQRT: return kernel([](T x) { return std::sqrt(x); });
    case STEPDOWN_OP_EXP: return kernel([](T x) { return std::exp(x); });
    case STEPDOWN_OP_LOG: return kernel([](T x) { return std::log(x); });
    case STEPDOWN_OP_ERF: return kernel([](T x) { return std::erf(x); });
    case STEPDOWN_OP_SIN: return kernel([](T x) { return std::sin(x); });
    case STEPDOWN_OP_COS: return kernel([](T x) { return std::cos(x); });
    case STEPDOWN_OP_TANH:  // Where nothing cancels, exp is several times as fast as tanh.
      return kernel([](T x) {
        if (!(std::fabs(x) > T{0.125})) return std::tanh(x);
        const T e = std::exp(-2 * std::fabs(x));
        return std::copysign((1 - e) / (1 + e), x);
      });
    case STEPDOWN_OP_SOFTPLUS:
      return kernel(
          [](T x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); });
    case STEPDOWN_OP_ELU:
      return kernel([](T x, T alpha, T /*beta*/) { return x < 0 ? alpha * std::expm1(x) : x; });
    case STEPDOWN_OP_CLIP:
      return kernel([](T x, T low, T high) { return math::kMin(math::kMax(x, low), high); });
    default: return nullptr;
  }
}

template <class T>
RowKernel unary_kernel(plugin::Op op) {
  const auto kernel = []<class Function>(Function) -> RowKernel { return unary_row<T, Function>; };
  if (op == STEPDOWN_OP_RELU) return kernel([](T x) { return math::kMax(x, T{0}); });
  if (op == STEPDOWN_OP_SIGN) {
    return kernel([](T x) {
      if (x == 0 || math::is_nan(x)) return x;
      return x > 0 ? T{1} : T(-1);
    });
  }
  if constexpr (math::kReal<T>) {
    return real_kernel<T>(op);
  } else {
    if (op == STEPDOWN_OP_NEG) return kernel([](T x) { return math::kSub(T{0}, x); });
    return kernel([](T x) { return x > 0 ? x : math::kSub(T{0}, x); });  // ABS
  }
}

template <class T>
RowKernel binary_kernel(plugin::Op op) {
  const auto kernel = []<class Function>(Function) -> RowKernel { return binary_row<T, Function>; };
  switch (op) {
    case STEPDOWN_OP_ADD: return kernel(math::kAdd);
    case STEPDOWN_OP_SUB: return kernel(math::kSub);
    case STEPDOWN_OP_MUL: return kernel(math::kMul);
    case STEPDOWN_OP_DIV: return kernel(math::kDiv);
    case STEPDOWN_OP_REMAINDER: return kernel(math::kRemainder);
    case STEPDOWN_OP_POW: return kernel(math::kPow);
    case STEPDOWN_OP_MIN: return kernel(math::kMin);
    case STEPDOWN_OP_MAX: return kernel(math::kMax);
    case STEPDOWN_OP_EQUAL: return kernel(std::equal_to<T>());
    case STEPDOWN_OP_LESS: return kernel(std::less<T>());
    default: return kernel(std::less_equal<T>());
  }
}

// ---- Layouts ----

bool is_broadcast(const Layout& layout) {
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] == 0) return true;
  }
  return false;
}

// The result lies like the first input that has all its elements.
Layout result_layout(std::span<const View> inputs, const Shape& shape) {
  const auto leader = std::ranges::find_if(inputs, [&](const View& view) {
    return view.shape() == shape && !is_broadcast(view.layout);
  });
  if (leader == inputs.end() || leader->layout.is_row_major()) return Layout::row_major(shape);
  return Layout::ordered(shape, leader->layout.order());
}

// An input that lies across the result's rows is read far faster by a copy than by a loop.
View beside(Compiler& compiler, const View& input, const Layout& result) {
  constexpr Size kMinElements = 1024;
  if (input.shape() != result.shape || result.count() < kMinElements) return input;
  const View output{.type = input.type, .layout = result};
  const Size step = merged_axes(std::array{output, input}).back().strides[1];
  return std::abs(step) >= kCacheLineFloats ? compiler.converted(input, result) : input;
}

// `inputs` are views of `values`. The result takes the place of one, if it may.
template <std::size_t Count>
View map_elements(Compiler& compiler, const char* name, RowKernel kernel,
                  std::span<const plugin::Value> values, const std::array<View, Count>& inputs,
                  Type type, const Shape& shape, Row row = {}) {
  const Layout layout = result_layout(inputs, shape);
  std::array<View, Count + 1> operands;
  std::optional<View> result;
  for (std::size_t i = 0; i < Count; ++i) {
    const View input = beside(compiler, inputs[i], layout);
    const bool is_like_result = input.type == type && input.layout.same_as(layout);
    if (!result && is_like_result && compiler.may_replace(values[i], input))
      result = input.with(layout);
    operands[i + 1] = input.broadcast(shape);
  }
  operands[0] = result ? *result : compiler.allocate(type, layout);
  compiler.add_loop(name, kernel, operands, row);
  return std::move(operands[0]);
}

View widened(Compiler& compiler, const plugin::Value& value) {
  return compiler.converted(compiler.view(value), computed_as(value.type));
}

View map_unary(Compiler& compiler, const Node& node, const View& x) {
  const std::optional<Activation> activation = vector_activation(node);
  if (activation && x.type == STEPDOWN_FLOAT32) {
    const View dense = compiler.dense(x);
    View result = compiler.room_for_result(node.inputs[0], dense);
    add_activation(compiler, *activation, dense, result.place);
    return result;
  }

  Row row;
  if (node.op == STEPDOWN_OP_CLIP || node.op == STEPDOWN_OP_ELU)
    row.alpha = node.attributes.real(STEPDOWN_ATTR_ALPHA);
  if (node.op == STEPDOWN_OP_CLIP) row.beta = node.attributes.real(STEPDOWN_ATTR_BETA);
  const RowKernel kernel =
      visit_computed(x.type, [&]<class T>(T /*zero*/) { return unary_kernel<T>(node.op); });
  return map_elements(compiler, "unary", kernel, node.inputs, std::array{x}, x.type, x.shape(),
                      row);
}

View lower_multiply_add(Compiler& compiler, const Group& group) {
  const std::array values{group.head->inputs[0], group.head->inputs[1], *group.residual};
  const std::array inputs{compiler.view(values[0]), compiler.view(values[1]),
                          compiler.view(values[2])};
  return map_elements(compiler, "multiply and add", multiply_add_row, values, inputs,
                      STEPDOWN_FLOAT32, group.result().shape, {.takes_lines = true});
}

}  // namespace

bool has_scalar_kernel(plugin::Op unary) { return unary_kernel<double>(unary) != nullptr; }

void add_activation(Compiler& compiler, const Activation& activation, const View& x, Place result) {
  Operands operands;
  const auto from = operands.add(x.place);
  const auto to = operands.add(result);
  const Size count = x.layout.count();
  const auto activate = compiler.functions().activate;
  compiler.add_kernel("activation", operands.places(), [=](Addresses at) {
    parallel_for(count, 2, [&](Size begin, Size end) {
      activate(activation, from(at, begin), to(at, begin), end - begin);
    });
  });
}

View lower_unary(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View result = map_unary(compiler, node, widened(compiler, node.inputs[0]));
  return compiler.converted(result, node.output.type);
}

View lower_cast(Compiler& compiler, const Group& group) {
  return compiler.converted(compiler.view(group.head->inputs[0]), group.head->output.type);
}

View lower_binary(Compiler& compiler, const Group& group) {
  if (group.residual != nullptr) return lower_multiply_add(compiler, group);
  const Node& node = *group.head;
  const bool is_int32 = node.inputs[0].type == STEPDOWN_INT32;  // Too common to widen.
  const Type computed = is_int32 ? STEPDOWN_INT32 : computed_as(node.inputs[0].type);
  const std::array inputs{compiler.converted(compiler.view(node.inputs[0]), computed),
                          compiler.converted(compiler.view(node.inputs[1]), computed)};
  const auto kernel_for = [&]<class T>(T /*zero*/) { return binary_kernel<T>(node.op); };
  const RowKernel kernel =
      is_int32 ? kernel_for(std::int32_t{}) : visit_computed(computed, kernel_for);
  // The least and greatest of 0s and 1s are bools as they are.
  const Type type = node.output.type == STEPDOWN_BOOL ? STEPDOWN_BOOL : computed;
  View result = map_elements(compiler, "binary", kernel, node.inputs, inputs, type,
                             node.output.shape, {.takes_lines = true});
  return compiler.converted(std::move(result), node.output.type);
}

View lower_where(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const std::array inputs{compiler.view(node.inputs[0]), compiler.view(node.inputs[1]),
                          compiler.view(node.inputs[2])};
  const RowKernel kernel =
      visit_width(inputs[1].width(), []<class T>(T /*zero*/) -> RowKernel { return where_row<T>; });
  return map_elements(compiler, "where", kernel, node.inputs, inputs, node.output.type,
                      node.output.shape);
}

}  // namespace stepdown::cpu
