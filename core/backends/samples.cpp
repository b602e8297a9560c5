#include "core/backends/samples.hpp"

#include <random>

#include "core/graph/algebra.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// Two forms of each op: odd sizes with every operand an input, and round sizes with the operands
// after the first as weights. A narrow plugin is likely to take one of them.
class SampleMaker {
 public:
  SampleMaker(Op op, Type type, bool round)
      : op_(op), type_(type), round_(round), size_(round ? 32 : 7) {}

  Sample make() {
    const Value result = node();
    std::vector<Tensor> operands;
    for (const NodeId input : result.node().inputs) operands.push_back(values_[input]);
    const Tensor expected(result.node().type);
    reference::evaluate(op_, result.node().attributes, operands, expected.type(), expected.data());
    return {builder_.finish({result}), std::move(inputs_), expected};
  }

 private:
  Value operand(Shape shape, Type type, double least) {
    std::vector<double> numbers(static_cast<std::size_t>(element_count(shape)));
    for (double& number : numbers) {
      number = least + (2 - least) * static_cast<double>(random_() - 1) / std::minstd_rand::max();
      if (!is_float(type))
        number = type == STEPDOWN_BOOL ? std::floor(number) : std::ceil(number * 1.5);
    }
    const Tensor& tensor = values_.emplace_back(Tensor::of({type, std::move(shape)}, numbers));
    if (round_ && values_.size() > 1) return builder_.constant(tensor);
    inputs_.push_back(tensor);
    return builder_.input(tensor.type());
  }

  Value operand(Shape shape) {
    const bool positive = op_ == STEPDOWN_OP_SQRT || op_ == STEPDOWN_OP_LOG ||
                          op_ == STEPDOWN_OP_POW || op_ == STEPDOWN_OP_DIV ||
                          op_ == STEPDOWN_OP_REMAINDER;
    return operand(std::move(shape), type_, positive ? 0.5 : -2);
  }

  Value window() {
    const std::int64_t channels = round_ ? 16 : 3;
    Attributes attributes{{STEPDOWN_ATTR_STRIDES, {1, round_ ? 1 : 2}},
                          {STEPDOWN_ATTR_DILATIONS, {1, 1}},
                          {STEPDOWN_ATTR_PADS_BEFORE, {1, 1}},
                          {STEPDOWN_ATTR_PADS_AFTER, {1, 1}}};
    const Value x = operand({2, channels, 8, round_ ? 8 : 7});
    if (op_info(op_).op_class == OpClass::kHeavy) {
      attributes.set({STEPDOWN_ATTR_GROUPS, {1}});
      return builder_.emit(op_, {x, operand({channels, channels, 3, 3}), operand({channels})},
                           attributes);
    }
    attributes.set({STEPDOWN_ATTR_KERNEL, {3, 3}});
    if (op_ == STEPDOWN_OP_AVERAGE_POOL) attributes.set({STEPDOWN_ATTR_COUNT_PADS, {0}});
    return builder_.emit(op_, {x}, attributes);
  }

  Value node() {
    if (op_ >= STEPDOWN_OP_CONV && op_ <= STEPDOWN_OP_AVERAGE_POOL) return window();
    const Shape matrix{round_ ? 16 : 5, size_};
    const Value x = op_ == STEPDOWN_OP_WHERE ? operand(matrix, STEPDOWN_BOOL, 0) : operand(matrix);
    if (op_ >= STEPDOWN_OP_ADD && op_ <= STEPDOWN_OP_LESS_OR_EQUAL) {
      return apply(op_, x, operand(round_ ? Shape{size_} : matrix));
    }
    if (op_ >= STEPDOWN_OP_REDUCE_SUM && op_ <= STEPDOWN_OP_REDUCE_MAX)
      return reduce(op_, x, {round_ ? 1 : 0});
    switch (op_) {
      case STEPDOWN_OP_LEAKY_RELU:
      case STEPDOWN_OP_ELU: return builder_.emit(op_, {x}, {{STEPDOWN_ATTR_ALPHA, {}, 0.25}});
      case STEPDOWN_OP_CLIP: return clip(x, -0.5, 1.25);
      case STEPDOWN_OP_CAST: return cast(x, is_float(type_) ? STEPDOWN_INT32 : STEPDOWN_FLOAT32);
      case STEPDOWN_OP_WHERE: return builder_.emit(op_, {x, operand(matrix), operand({size_})});
      case STEPDOWN_OP_RESHAPE: return reshape(x, {x.count()});
      case STEPDOWN_OP_TRANSPOSE: return transpose(x, {1, 0});
      case STEPDOWN_OP_SLICE: return slice_axis(x, 1, 1, 3, round_ ? 1 : 2);
      case STEPDOWN_OP_EXPAND: return expand(x, {2, matrix[0], size_});
      case STEPDOWN_OP_CONCAT: return concat({x, operand(matrix)}, 1);
      case STEPDOWN_OP_PAD: return pad(x, {1, 0}, {0, 2}, operand({}));
      case STEPDOWN_OP_GATHER: return gather(x, operand({6}, STEPDOWN_INT64, -2), 0);
      case STEPDOWN_OP_ARG_MIN:
      case STEPDOWN_OP_ARG_MAX:
      case STEPDOWN_OP_CUMULATIVE_SUM:
      case STEPDOWN_OP_SOFTMAX:
      case STEPDOWN_OP_LOG_SOFTMAX: return along(op_, x, 1);
      case STEPDOWN_OP_MATMUL: return matmul(x, operand({size_, round_ ? 64 : 3}));
      case STEPDOWN_OP_LAYER_NORM: {
        const Value scale = operand({size_});
        return layer_norm(x, scale, operand({size_}), 1e-5);
      }
      default: return apply(op_, x);
    }
  }

  Op op_;
  Type type_;
  bool round_;
  std::int64_t size_;
  std::minstd_rand random_{static_cast<unsigned>(op_)};
  Builder builder_{reference::evaluate};
  std::vector<Tensor> values_;  // By NodeId.
  std::vector<Tensor> inputs_;
};

}  // namespace

std::vector<Sample> samples_of(Op op, Type type) {
  std::vector<Sample> samples;
  if (op != STEPDOWN_OP_WHERE &&
      op_info(op).kinds.find(type_info(type).kind) == std::string_view::npos) {
    return samples;
  }
  for (const bool round : {false, true}) samples.push_back(SampleMaker(op, type, round).make());
  return samples;
}

}  // namespace stepdown::core
