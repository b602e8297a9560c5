// The rotary embedding, a row of one head at a time.

#include <algorithm>

#include "plugins/cpu/lowering/attention.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

// Where the members of pair i lie in a row: at i * step, and `partner` after that.
struct Pairing {
  Size step;
  Size partner;
};

// The steps are constants where they can be, so that the loop becomes vector code.
template <class Step>
void rotate_pairs(const float* x, const float* cosine, const float* sine, Size pairs, Step x_step,
                  Size x_partner, Step table_step, Size table_partner, float* __restrict y) {
  for (Size i = 0; i < pairs; ++i) {
    const float a = x[i * x_step];
    const float b = x[i * x_step + x_partner];
    const Size first = i * table_step;
    const Size second = first + table_partner;
    y[i * x_step] = a * cosine[first] - b * sine[first];
    y[i * x_step + x_partner] = b * cosine[second] + a * sine[second];
  }
}

}  // namespace

View lower_rotary(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Shape& shape = node.output.shape;
  const Size tokens = shape[2];
  const Size depth = shape[3];
  const Size rotated = node.attributes.integer(STEPDOWN_ATTR_ROTATED);
  const bool interleaved = node.attributes.integer(STEPDOWN_ATTR_INTERLEAVED) != 0;
  const Size table_width = node.inputs[1].shape[3];
  const Pairing in_x = interleaved ? Pairing{2, 1} : Pairing{1, rotated / 2};
  const Pairing in_table = table_width == rotated ? in_x : Pairing{1, 0};

  View input = compiler.view(node.inputs[0]);
  if (input.layout.strides.back() != 1) input = compiler.row_major(node.inputs[0]);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(shape));
  Operands operands;
  const auto for_each_head = [&](const plugin::Value& table) {
    return HeadMatrices(
        compiler.row_major(table).broadcast({shape[0], shape[1], tokens, table_width}), operands);
  };
  const HeadMatrices x(input, operands);
  const HeadMatrices cosine = for_each_head(node.inputs[1]);
  const HeadMatrices sine = for_each_head(node.inputs[2]);
  const HeadMatrices y(result, operands);

  const auto rotate_row = [=](Addresses at, Size head, Size token) {
    const float* from = x.row(at, head, token);
    float* to = y.row(at, head, token);
    const auto rotate = [&](auto x_step, auto table_step) {
      rotate_pairs(from, cosine.row(at, head, token), sine.row(at, head, token), rotated / 2,
                   x_step, in_x.partner, table_step, in_table.partner, to);
    };
    constexpr std::integral_constant<Size, 1> kOne;
    interleaved ? rotate(in_x.step, in_table.step) : rotate(kOne, kOne);
    std::copy(from + rotated, from + depth, to + rotated);
  };
  compiler.add_kernel("rotary", operands.places(),
                      [=, rows = node.output.count() / depth](Addresses at) {
                        parallel_for(rows, 2 * depth, [&](Size begin, Size end) {
                          for (Size row = begin; row < end; ++row)
                            rotate_row(at, row / tokens, row % tokens);
                        });
                      });
  return result;
}

}  // namespace stepdown::cpu
