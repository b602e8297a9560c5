#include "core/train/last_layer.hpp"

#include <functional>

#include "core/graph/algebra.hpp"

namespace stepdown::core {
namespace {

// How many of its first inputs a node takes its elements from. 0 if it computes new ones.
std::size_t moved_inputs(Value value) {
  switch (value.op()) {
    case STEPDOWN_OP_CONCAT: return value.input_count();
    case STEPDOWN_OP_CAST:
    case STEPDOWN_OP_GATHER:
    case STEPDOWN_OP_RESHAPE:
    case STEPDOWN_OP_SLICE:
    case STEPDOWN_OP_TRANSPOSE: return 1;
    default: return 0;
  }
}

// The same moves, of what `replacement` makes of each node that they start from.
Value moved_again(Value value, const std::function<Value(Value)>& replacement) {
  const std::size_t moved = moved_inputs(value);
  if (moved == 0) return replacement(value);
  std::vector<Value> inputs;
  inputs.reserve(value.input_count());
  for (std::size_t i = 0; i < value.input_count(); ++i)
    inputs.push_back(i < moved ? moved_again(value.input(i), replacement) : value.input(i));
  const TensorType type = value.node().type;
  return value.builder().emit(value.op(), inputs, value.attributes(), type);
}

// The input that a bias, a scale, a soft cap or a reshape of the other axes is applied to, if any.
Value with_the_same_features(Value value) {
  switch (value.op()) {
    case STEPDOWN_OP_ADD:
    case STEPDOWN_OP_MUL: return value.input(value.input(0).has_shape_of(value) ? 0 : 1);
    case STEPDOWN_OP_CAST:
    case STEPDOWN_OP_DIV:
    case STEPDOWN_OP_RESHAPE:
    case STEPDOWN_OP_SUB:
    case STEPDOWN_OP_TANH: return value.input(0);
    default: return {};
  }
}

}  // namespace

bool ends_in(Op op, Value output) {
  const std::size_t moved = moved_inputs(output);
  if (moved == 0) return output.op() == op;
  for (std::size_t i = 0; i < moved; ++i) {
    if (!ends_in(op, output.input(i))) return false;
  }
  return true;
}

Value without_sigmoid(Value output) {
  if (!ends_in(STEPDOWN_OP_SIGMOID, output)) return output;
  return moved_again(output, [](Value sigmoid) { return sigmoid.input(0); });
}

// The logarithms of probabilities are such scores, wherever they are moved.
Value without_softmax(Value output) {
  if (output.op() == STEPDOWN_OP_SOFTMAX) return output.input(0);
  if (!ends_in(STEPDOWN_OP_SOFTMAX, output)) return output;
  return moved_again(output, [](Value softmax) {
    return along(STEPDOWN_OP_LOG_SOFTMAX, softmax.input(0), softmax.node().attributes.axis());
  });
}

bool ends_in_a_linear_layer(Value output) {
  const std::int64_t features = output.shape().back();
  for (Value value = output; value; value = with_the_same_features(value)) {
    if (value.rank() == 0 || value.shape().back() != features) return false;
    if (value.op() == STEPDOWN_OP_MATMUL) return value.input(1).rank() == 2;
  }
  return false;
}

}  // namespace stepdown::core
