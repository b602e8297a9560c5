#include "core/graph/passes/rotary_pattern.hpp"

#include "core/graph/attention.hpp"

namespace stepdown::core {
namespace {

constexpr std::size_t kChannelAxis = 3;

// x, if `value` is its half number `which` along the channels.
Value whole_of(Value value, std::int64_t which) {
  if (value.op() != STEPDOWN_OP_SLICE) return {};
  const Value x = value.input(0);
  const ShapeTest is_half_of = [](const Shape& half, const Shape& whole, std::int64_t) {
    return Shape{half[0], half[1], half[2], 2 * half[3]} == whole;
  };
  if (!value.test(is_half_of, x)) return {};
  const Attributes& attributes = value.attributes();
  const bool lies_there =
      attributes.list(STEPDOWN_ATTR_STARTS) == Shape{0, 0, 0, which * value.size(kChannelAxis)} &&
      attributes.list(STEPDOWN_ATTR_STRIDES) == Shape(4, 1);
  return lies_there ? x : Value();
}

// x, if `value` is concat(-second half of x, first half).
Value before_quarter_turn(Value value) {
  if (value.op() != STEPDOWN_OP_CONCAT || value.rank() != 4 || value.input_count() != 2 ||
      value.attributes().axis() != kChannelAxis || value.input(0).op() != STEPDOWN_OP_NEG)
    return {};
  const Value x = whole_of(value.input(1), 0);
  return x && whole_of(value.input(0).input(0), 1) == x ? x : Value();
}

bool is_table_for(const Shape& table, const Shape& x, std::int64_t /*unused*/) {
  return table == Shape{1, 1, x[2], x[3]} || table == Shape{x[0], 1, x[2], x[3]};
}

Value rotary_from(Value straight, Value turned) {
  if (straight.op() != STEPDOWN_OP_MUL || turned.op() != STEPDOWN_OP_MUL) return {};
  for (const std::size_t side : {0, 1}) {
    const Value x = before_quarter_turn(turned.input(side));
    if (!x || (straight.input(0) != x && straight.input(1) != x)) continue;
    const Value sine = turned.input(1 - side);
    const Value cosine = straight.input(straight.input(0) == x ? 1 : 0);
    if (cosine.test(is_table_for, x) && sine.has_shape_of(cosine))
      return rotary(x, cosine, sine, x.size(kChannelAxis), /*interleaved=*/false);
  }
  return {};
}

}  // namespace

Value recognise_rotary(Value root) {
  if (root.op() != STEPDOWN_OP_ADD || !is_float(root.type())) return {};
  const Value found = rotary_from(root.input(0), root.input(1));
  return found ? found : rotary_from(root.input(1), root.input(0));
}

}  // namespace stepdown::core
