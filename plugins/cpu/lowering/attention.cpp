// Attention, and the writing of its cache. The operands are read where they lie, the scores never
// leave the CPU's cache, and the result is laid out for the transpose that follows.

#include "plugins/cpu/lowering/attention.hpp"

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

using plugin::AttentionInputs;

View in_float32(Compiler& compiler, const plugin::Value& value) {
  return compiler.converted(compiler.view(value), STEPDOWN_FLOAT32);
}

View with_dense_rows(Compiler& compiler, const plugin::Value& value) {
  View view = in_float32(compiler, value);
  if (view.layout.strides.back() == 1) return view;
  return compiler.converted(view, Layout::row_major(value.shape));
}

}  // namespace

float Attention::cap(float* scores, Size count) const {
  if (options.soft_cap == 0) return static_cast<float>(options.scale);
  const auto factor = static_cast<float>(options.scale / options.soft_cap);
  for (float& score : std::span(scores, count)) score *= factor;
  activate({.kind = Activation::kTanh}, scores, scores, count);
  return static_cast<float>(options.soft_cap);
}

// The core would widen a past in float16 whole, for each token.
std::optional<Reason> refuse_attention(const plugin::Node& node) {
  const bool has_past = AttentionInputs{node.inputs.size()}.has_past();
  if (has_past && node.output.type == STEPDOWN_FLOAT16) return std::nullopt;
  return refuse_unless_float32(node);
}

View lower_attention(Compiler& compiler, const Group& group) {
  using enum AttentionInputs::Position;
  const plugin::Node& node = *group.head;
  const std::vector<plugin::Value>& inputs = node.inputs;
  const AttentionInputs given{inputs.size()};
  const Shape& shape = node.output.shape;
  const Size groups_per_item = inputs[kKeys].shape[1];
  // [batch, heads, queries, depth] is next transposed to [batch, queries, heads, depth].
  const View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::ordered(shape, {0, 2, 1, 3}));

  Operands operands;
  // New rows that are joined to a past are copied as runs.
  const auto rows_of = given.has_past() ? with_dense_rows : in_float32;
  Attention attention{.options = plugin::AttentionOptions::of(node.attributes),
                      .groups = shape[0] * groups_per_item,
                      .groups_per_item = groups_per_item,
                      .heads_per_group = shape[1] / groups_per_item,
                      .queries = {with_dense_rows(compiler, inputs[kQueries]), operands},
                      .keys = {rows_of(compiler, inputs[kKeys]), operands},
                      .values = {rows_of(compiler, inputs[kValues]), operands},
                      .result = {result, operands},
                      .activate = compiler.functions().activate};
  if (given.has_past()) {
    attention.past_keys = {compiler.row_major(inputs[kPastKeys]), operands};
    attention.past_values = {compiler.row_major(inputs[kPastValues]), operands};
    attention.lengths =
        operands.add<const std::int32_t>(compiler.row_major(inputs[kLengths]).place);
  }
  if (given.has_mask()) {
    const Shape each_query{shape[0], shape[1], shape[2], inputs.back().shape[3]};
    attention.mask = {with_dense_rows(compiler, inputs.back()).broadcast(each_query), operands};
  }

  const bool is_in_place =
      shape[2] <= kFewQueries && has_rows_of_vectors(attention, *compiler.kernels());
  Kernel kernel = is_in_place ? attend_in_place(compiler, attention, operands)
                              : attend_packed(compiler, attention, operands);
  compiler.add_kernel("attention", operands.places(), std::move(kernel));
  return compiler.converted(result, node.output.type);
}

View lower_write_rows(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Shape& shape = node.output.shape;
  const Size heads = shape[1];
  const Size size = shape[2];
  const Size old_size = node.inputs[0].shape[2];
  const Size count = node.inputs[1].shape[2];
  View result = compiler.allocate(node.output.type, Layout::row_major(shape));
  const Size row_bytes = shape[3] * result.width();

  Operands operands;
  const auto past = operands.add<const std::byte>(compiler.row_major(node.inputs[0]).place);
  const auto rows = operands.add<const std::byte>(compiler.row_major(node.inputs[1]).place);
  const auto starts = operands.add<const std::int32_t>(compiler.row_major(node.inputs[2]).place);
  const auto present = operands.add<std::byte>(result.place);
  const auto write_head = [=](Addresses at, Size head) {
    std::byte* to = present(at, head * size * row_bytes);
    std::copy_n(past(at, head * old_size * row_bytes), old_size * row_bytes, to);
    std::fill(to + old_size * row_bytes, to + size * row_bytes, std::byte{0});
    const Size start = *starts(at, head / heads);
    const Size first = std::clamp<Size>(start, 0, size);
    const Size end = std::clamp<Size>(start + count, 0, size);
    if (first == end) return;
    std::copy_n(rows(at, (head * count + first - start) * row_bytes), (end - first) * row_bytes,
                to + first * row_bytes);
  };
  compiler.add_kernel("write rows", operands.places(), [=, all = shape[0] * heads](Addresses at) {
    parallel_for(all, size * row_bytes / 4, [&](Size begin, Size end) {
      for (Size head = begin; head < end; ++head) write_head(at, head);
    });
  });
  return result;
}

}  // namespace stepdown::cpu
