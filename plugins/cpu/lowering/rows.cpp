// Ops that normalise each row of a tensor by itself.

#include <algorithm>

#include "common/strides.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

View lower_softmax(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Shape& shape = node.output.shape;
  const std::size_t axis = node.attributes.axis();
  const Size size = shape[axis];
  const Size rows = node.output.count() / size;
  // The kernel needs the axis innermost.
  strides::Order order = strides::row_major_order(shape.size());
  std::erase(order, axis);
  order.push_back(axis);

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::ordered(shape, order));
  Operands operands;
  const auto x = operands.add(compiler.view(node.inputs[0], result.layout).place);
  const auto y = operands.add(result.place);
  const auto softmax = compiler.functions().softmax;
  compiler.add_kernel("softmax", operands.places(), [=](Addresses at) {
    parallel_for(rows, 4 * size, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i)
        softmax(x(at, i * size), y(at, i * size), size, 1, nullptr);
    });
  });
  return result;
}

// A layer norm, or an RMS norm, which has no shift.
View lower_norm(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Size size = node.output.shape.back();
  const Size rows = node.output.count() / size;
  const auto epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON));

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Operands operands;
  const auto x = operands.add(compiler.row_major(node.inputs[0]).place);
  const auto scale = operands.add(compiler.row_major(node.inputs[1]).place);
  const bool is_rms = node.op == STEPDOWN_OP_RMS_NORM;
  const auto shift = is_rms ? Operand() : operands.add(compiler.row_major(node.inputs[2]).place);
  const auto y = operands.add(result.place);
  const auto layer_norm = compiler.functions().layer_norm;
  const auto rms_norm = compiler.functions().rms_norm;
  compiler.add_kernel(is_rms ? "RMS norm" : "layer norm", operands.places(), [=](Addresses at) {
    parallel_for(rows, 3 * size, [&](Size begin, Size end) {
      for (Size i = begin * size; i < end * size; i += size) {
        if (is_rms) {
          rms_norm(x(at, i), y(at, i), size, scale(at), epsilon);
        } else {
          layer_norm(x(at, i), y(at, i), size, scale(at), shift(at), epsilon);
        }
      }
    });
  });
  return result;
}

}  // namespace stepdown::cpu
