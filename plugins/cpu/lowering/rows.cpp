// Ops that normalise each line of a tensor along one axis. The result lies as the input does.

#include <algorithm>

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

// A dense tensor, seen as [outer][size][inner] in the order of its memory.
struct NormalisedLines {
  View view;
  plugin::AxisSplit split;
};

// With `inner` at 1 the lines are rows. Otherwise they are columns, if there are enough of them
// side by side to fill vectors, and if the op has a kernel for that.
NormalisedLines lines_along(Compiler& compiler, const plugin::Value& input, std::size_t axis,
                            bool takes_columns) {
  constexpr Size kMinColumns = 8;
  const View view = compiler.view(input);
  const Size size = input.shape[axis];
  const Size inner = size > 1 ? view.layout.strides[axis] : 1;
  if (takes_columns && view.layout.is_dense() && inner >= kMinColumns)
    return {view, plugin::AxisSplit({input.count() / size / inner, size, inner}, 1)};
  strides::Order order = view.layout.order();
  std::erase(order, axis);
  order.push_back(axis);
  return {compiler.view(input, Layout::ordered(input.shape, order)),
          plugin::AxisSplit({input.count() / size, size, 1}, 1)};
}

// Calls `body` with each line if they are rows, and else with bundles of them.
template <class Body>
void for_each_line(const plugin::AxisSplit& split, const float* x, float* y, const Body& body) {
  constexpr Size kWorkPerElement = 4;
  const Size bundles = ceil_div(split.inner, Columns::kMaxCount);
  const Size work_each = kWorkPerElement * split.size * split.inner / bundles;
  parallel_for(split.outer * bundles, work_each, [&](Size begin, Size end) {
    Size outer = begin / bundles;
    Size column = begin % bundles * Columns::kMaxCount;
    for (Size i = begin; i < end; ++i) {
      const Size first = outer * split.size * split.inner + column;
      body(Columns{.x = x + first,
                   .y = y + first,
                   .rows = split.size,
                   .stride = split.inner,
                   .count = std::min(Columns::kMaxCount, split.inner - column)});
      column += Columns::kMaxCount;
      if (column < split.inner) continue;
      column = 0;
      ++outer;
    }
  });
}

}  // namespace

View lower_softmax(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const NormalisedLines lines = lines_along(compiler, node.inputs[0], node.attributes.axis(), true);
  const plugin::AxisSplit split = lines.split;

  View result = compiler.room_for_result(node.inputs[0], lines.view);
  Operands operands;
  const auto x = operands.add(lines.view.place);
  const auto y = operands.add(result.place);
  const FunctionKernels* kernels = &compiler.functions();
  compiler.add_kernel("softmax", operands.places(), [=](Addresses at) {
    for_each_line(split, x(at), y(at), [&](const Columns& part) {
      if (split.inner > 1) return kernels->softmax_of_columns(part);
      kernels->softmax(part.x, part.y, split.size, 1, nullptr);
    });
  });
  return result;
}

// A layer norm, or an RMS norm, which has no shift.
View lower_norm(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const bool is_rms = node.op == STEPDOWN_OP_RMS_NORM;
  const auto epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON));
  const NormalisedLines lines =
      lines_along(compiler, node.inputs[0], node.output.shape.size() - 1, !is_rms);
  const plugin::AxisSplit split = lines.split;

  View result = compiler.room_for_result(node.inputs[0], lines.view);
  Operands operands;
  const auto x = operands.add(lines.view.place);
  const auto scale = operands.add(compiler.row_major(node.inputs[1]).place);
  const auto shift = is_rms ? Operand() : operands.add(compiler.row_major(node.inputs[2]).place);
  const auto y = operands.add(result.place);
  const FunctionKernels* kernels = &compiler.functions();
  compiler.add_kernel(is_rms ? "RMS norm" : "layer norm", operands.places(), [=](Addresses at) {
    for_each_line(split, x(at), y(at), [&](const Columns& part) {
      if (is_rms) return kernels->rms_norm(part.x, part.y, split.size, scale(at), epsilon);
      if (split.inner > 1)
        return kernels->layer_norm_of_columns(part, scale(at), shift(at), epsilon);
      kernels->layer_norm(part.x, part.y, split.size, scale(at), shift(at), epsilon);
    });
  });
  return result;
}

}  // namespace stepdown::cpu
