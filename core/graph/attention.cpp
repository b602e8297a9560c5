#include "core/graph/attention.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/base/errors.hpp"
#include "core/graph/algebra.hpp"
#include "core/graph/passes/decompositions.hpp"

namespace stepdown::core {
namespace {

// ---- Types ----

void require_sizes(std::string_view what, const TensorType& given, const Shape& wanted) {
  if (given.shape == wanted) return;
  fail_shape(fmt::format("The shape of the {} doesn't fit the other inputs.", what),
             shape_text(given.shape), shape_text(wanted));
}

const Shape& four_axes_of(std::string_view what, const TensorType& given) {
  if (given.rank() == 4) return given.shape;
  fail_shape(fmt::format("The {} are not split into heads.", what), shape_text(given.shape),
             "batch x heads x tokens x depth");
}

// `wanted`, but for the axes up to `count` along which `given` is broadcast.
Shape broadcast_as(const TensorType& given, Shape wanted, std::size_t count) {
  for (std::size_t axis = 0; axis < std::min(count, given.rank()); ++axis) {
    if (given.shape[axis] == 1) wanted[axis] = 1;
  }
  return wanted;
}

void require_type_of_first(const Signature& in, std::size_t other) {
  check_same_type({std::array{&in[0], &in[other]}, in.attributes, in.wanted});
}

// ---- Parts ----

Value both_hold(Value a, Value b) { return a ? apply(STEPDOWN_OP_MIN, a, b) : b; }

Value at_most(Value x, std::int64_t most) {
  return apply(STEPDOWN_OP_MIN, x, integer(x.builder(), most));
}

Value within_zero_and(Value x, std::int64_t most) {
  return at_most(apply(STEPDOWN_OP_MAX, x, integer(x.builder(), 0)), most);
}

// From x[batch, a, rows, b], each item's own rows: `picks` is [batch, count].
Value pick_rows(Value x, Value picks) {
  const Shape& shape = x.shape();
  const Value all_rows = reshape(moved_axis(x, 2, 1), {shape[0] * shape[2], shape[1], shape[3]});
  const Value first_rows = iota(x.builder(), shape[0], 1) * static_cast<double>(shape[2]);
  return moved_axis(gather(all_rows, first_rows + picks, 0), 1, 2);
}

// The past's rows and then the new ones, including those that don't count.
struct AllKeys {
  Value keys, values;
  Value numbers;  // Of each among its item's keys: int64 [batch, 1, 1, rows], or [rows].
  Value count;    // Of each item's keys.
  Value exists;   // Like the numbers. Empty if all do.
  Value mask;     // With a column for each row.
};

AllKeys join_past(const AttentionOperands& in) {
  Builder& builder = in.keys.builder();
  const std::int64_t batch = in.keys.shape()[0];
  const std::int64_t fresh = in.keys.shape()[2];
  if (!in.past_keys)
    return {in.keys, in.values, iota(builder, fresh), integer(builder, fresh), {}, in.mask};

  const std::int64_t capacity = in.past_keys.shape()[2];
  const Value lengths =
      reshape(within_zero_and(cast(in.lengths, STEPDOWN_INT64), capacity), {batch, 1, 1, 1});
  const Value past_numbers = expand(iota(builder, capacity), {batch, 1, 1, capacity});
  const Value past_exists = less(past_numbers, lengths);
  // A weight of 0 would not cancel a NaN.
  const Value past_values =
      where(moved_axis(past_exists, 3, 2), in.past_values, scalar_like(in.values, 0));
  AllKeys all{
      .keys = concat({in.past_keys, in.keys}, 2),
      .values = concat({past_values, in.values}, 2),
      .numbers = concat({past_numbers, lengths + iota(builder, fresh)}, 3),
      .count = lengths + integer(builder, fresh),
      .exists = pad(past_exists, {0, 0, 0, 0}, {0, 0, 0, fresh}, builder.scalar(STEPDOWN_BOOL, 1)),
      .mask = {}};
  if (!in.mask) return all;

  Shape shape = in.mask.shape();
  shape[0] = batch;
  const Value columns = reshape(at_most(all.numbers, shape[3] - 1), {batch, capacity + fresh});
  all.mask = moved_axis(pick_rows(moved_axis(expand(in.mask, shape), 3, 2), columns), 2, 3);
  all.exists = both_hold(all.exists, less(all.numbers, integer(builder, shape[3])));
  return all;
}

// Empty if each query sees every row.
Value visible_rows(const AllKeys& all, std::int64_t queries, const AttentionOptions& options) {
  if (!options.causal) return all.exists;
  Builder& builder = all.keys.builder();
  const Value own_numbers = all.count + (iota(builder, queries, 1) - integer(builder, queries));
  const Value visible =
      both_hold(all.exists, apply(STEPDOWN_OP_LESS_OR_EQUAL, all.numbers, own_numbers));
  if (options.window == 0) return visible;
  return both_hold(visible, less(own_numbers - integer(builder, options.window), all.numbers));
}

// The queries that share a head of keys are stacked, so that the keys aren't repeated. They are
// scaled before the product, which in 16 bits might overflow otherwise.
Value attention_parts(Value whole, const std::vector<Value>& inputs, const Attributes& attributes) {
  const AttentionOperands in = AttentionOperands::of(inputs);
  const AttentionOptions options = AttentionOptions::of(attributes);
  const AllKeys all = join_past(in);
  const Shape q = in.queries.shape();
  const std::int64_t groups = all.keys.shape()[1];
  const std::int64_t rows = all.keys.shape()[2];
  const auto stacked = [&](Value x) {
    return reshape(x, {q[0], groups, q[1] / groups * q[2], x.shape()[3]});
  };

  Value scores = matmul(stacked(in.queries * options.scale), all.keys, false, true);
  scores = reshape(scores, {q[0], q[1], q[2], rows});
  if (options.soft_cap != 0)
    scores = apply(STEPDOWN_OP_TANH, scores * (1 / options.soft_cap)) * options.soft_cap;
  if (all.mask) scores = scores + all.mask;
  if (const Value visible = visible_rows(all, q[2], options))
    scores = where(visible, scores, scalar_like(scores, -HUGE_VAL));
  Value weights = along(STEPDOWN_OP_SOFTMAX, scores, 3);
  if (options.zero_nans) weights = where(equal(weights, weights), weights, scalar_like(weights, 0));
  return reshape(matmul(stacked(weights), all.values), whole.shape());
}

Value rotary_parts(Value whole, const std::vector<Value>& inputs, const Attributes& attributes) {
  const Value x = widened(inputs[0]);
  const Value cosine = widened(inputs[1]);
  const Value sine = widened(inputs[2]);
  const std::int64_t rotated = attributes.integer(STEPDOWN_ATTR_ROTATED);
  const bool interleaved = attributes.integer(STEPDOWN_ATTR_INTERLEAVED) != 0;
  const std::int64_t pairs = rotated / 2;
  // Member 0 or 1 of each pair.
  const auto member = [&](Value of, std::int64_t which) {
    if (of.shape()[3] == pairs) return of;
    return interleaved ? slice_axis(of, 3, which, pairs, 2)
                       : slice_axis(of, 3, which * pairs, pairs);
  };

  const Value a = member(x, 0) * member(cosine, 0) - member(x, 1) * member(sine, 0);
  const Value b = member(x, 1) * member(cosine, 1) + member(x, 0) * member(sine, 1);
  const std::size_t pair_axis = interleaved ? 4 : 3;
  Shape shape = x.shape();
  const std::int64_t rest = std::exchange(shape[3], rotated) - rotated;
  const Value turned =
      reshape(concat({unsqueezed(a, pair_axis), unsqueezed(b, pair_axis)}, pair_axis), shape);
  return cast(concat({turned, slice_axis(x, 3, rotated, rest)}, 3), whole.type());
}

Value write_rows_parts(Value whole, const std::vector<Value>& inputs,
                       const Attributes& /*attributes*/) {
  const Value past = inputs[0];
  const Value rows = inputs[1];
  const Value starts = inputs[2];
  const std::int64_t batch = whole.shape()[0];
  const std::int64_t size = whole.shape()[2];

  // For each row of the result, the number of the new row that it would be.
  const Value numbers =
      iota(whole.builder(), size) - reshape(cast(starts, STEPDOWN_INT64), {batch, 1});
  const Value nearest = within_zero_and(numbers, rows.shape()[2] - 1);
  const Value is_new = reshape(equal(numbers, nearest), {batch, 1, size, 1});
  const Value padded =
      pad(past, {0, 0, 0, 0}, {0, 0, size - past.shape()[2], 0}, scalar_like(past, 0));
  return where(is_new, pick_rows(rows, nearest), padded);
}

}  // namespace

AttentionOperands AttentionOperands::of(const std::vector<Value>& inputs) {
  using enum AttentionInputs::Position;
  const AttentionInputs given{inputs.size()};
  AttentionOperands operands{inputs[kQueries], inputs[kKeys], inputs[kValues]};
  if (given.has_past()) {
    operands.past_keys = inputs[kPastKeys];
    operands.past_values = inputs[kPastValues];
    operands.lengths = inputs[kLengths];
  }
  if (given.has_mask()) operands.mask = inputs.back();
  return operands;
}

Value attention(const AttentionOperands& operands, const AttentionOptions& options) {
  std::vector<Value> inputs{operands.queries, operands.keys, operands.values};
  if (operands.past_keys)
    inputs.insert(inputs.end(), {operands.past_keys, operands.past_values, operands.lengths});
  if (operands.mask) inputs.push_back(operands.mask);
  return operands.queries.builder().emit(STEPDOWN_OP_ATTENTION, inputs, options.attributes());
}

Value rotary(Value x, Value cosine, Value sine, std::int64_t rotated, bool interleaved) {
  return x.builder().emit(
      STEPDOWN_OP_ROTARY, {x, cosine, sine},
      {{STEPDOWN_ATTR_ROTATED, {rotated}}, {STEPDOWN_ATTR_INTERLEAVED, {interleaved ? 1 : 0}}});
}

Value write_rows(Value past, Value rows, Value starts, std::int64_t size) {
  return past.builder().emit(STEPDOWN_OP_WRITE_ROWS, {past, rows, starts}, {},
                             {past.type(), {1, 1, size, 1}});
}

TensorType attention_type(const Signature& in) {
  using enum AttentionInputs::Position;
  const AttentionInputs given{in.inputs.size()};
  for (std::size_t i = 1; i < given.count; ++i) {
    if (i != kLengths) require_type_of_first(in, i);
  }
  const Shape& q = four_axes_of("queries", in[kQueries]);
  const Shape& v = four_axes_of("values", in[kValues]);
  const std::int64_t batch = q[0];
  const std::int64_t groups = v[1];
  if (groups == 0 || q[1] % groups != 0) {
    fail_shape("The heads of the queries can't be shared out among those of the keys.",
               fmt::format("{} and {}", q[1], groups), "a multiple");
  }
  require_sizes("values", in[kValues], {batch, groups, v[2], v[3]});
  require_sizes("keys", in[kKeys], {batch, groups, v[2], q[3]});
  if (given.has_past()) {
    const std::int64_t capacity = four_axes_of("past keys", in[kPastKeys])[2];
    require_sizes("past keys", in[kPastKeys], {batch, groups, capacity, q[3]});
    require_sizes("past values", in[kPastValues], {batch, groups, capacity, v[3]});
    require_sizes("lengths", in[kLengths], {batch});
  }
  if (given.has_mask()) {
    const TensorType& mask = *in.inputs.back();
    const std::int64_t width = given.has_past() && mask.rank() == 4 ? mask.shape[3] : v[2];
    require_sizes("mask", mask, broadcast_as(mask, {batch, q[1], q[2], width}, 3));
  }
  return {in[kQueries].type, {batch, q[1], q[2], v[3]}};
}

TensorType rotary_type(const Signature& in) {
  check_same_type(in);
  const Shape& x = four_axes_of("inputs", in[0]);
  const std::int64_t rotated = in.attributes.integer(STEPDOWN_ATTR_ROTATED);
  if (rotated < 2 || rotated % 2 != 0 || rotated > x[3]) {
    fail_shape("The channels to rotate are not some pairs of a head's.", std::to_string(rotated),
               fmt::format("an even number from 2 to {}", x[3]));
  }
  const bool has_each_channel = in[1].rank() == 4 && in[1].shape[3] == rotated;
  const Shape table{x[0], 1, x[2], has_each_channel ? rotated : rotated / 2};
  require_sizes("cosines", in[1], broadcast_as(in[1], table, 1));
  require_sizes("sines", in[2], in[1].shape);
  return in[0];
}

TensorType written_rows_type(const Signature& in) {
  require_type_of_first(in, 1);
  const Shape& rows = four_axes_of("new rows", in[1]);
  require_sizes("past", in[0], {rows[0], rows[1], four_axes_of("past rows", in[0])[2], rows[3]});
  return {in[0].type, {rows[0], rows[1], in.wanted.shape[2], rows[3]}};
}

Value decompose_attention(Value value) { return decompose_repeatably(value, attention_parts); }
Value decompose_rotary(Value value) { return decompose_repeatably(value, rotary_parts); }
Value decompose_write_rows(Value value) { return decompose_repeatably(value, write_rows_parts); }

}  // namespace stepdown::core
