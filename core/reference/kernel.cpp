#include "core/reference/kernel.hpp"

#include "core/reference/reference.hpp"

namespace stepdown::core::reference {

void compute(const Call& call) {
  switch (call.op) {
    case STEPDOWN_OP_CAST: return cast(call);
    case STEPDOWN_OP_WHERE: return where(call);
    case STEPDOWN_OP_RESHAPE:
    case STEPDOWN_OP_TRANSPOSE:
    case STEPDOWN_OP_SLICE:
    case STEPDOWN_OP_EXPAND: return rearrange(call);
    case STEPDOWN_OP_CONCAT: return concat(call);
    case STEPDOWN_OP_PAD: return pad(call);
    case STEPDOWN_OP_GATHER: return gather(call);
    case STEPDOWN_OP_REDUCE_SUM:
    case STEPDOWN_OP_REDUCE_MEAN:
    case STEPDOWN_OP_REDUCE_PRODUCT:
    case STEPDOWN_OP_REDUCE_MIN:
    case STEPDOWN_OP_REDUCE_MAX: return reduce(call);
    case STEPDOWN_OP_ARG_MIN:
    case STEPDOWN_OP_ARG_MAX:
    case STEPDOWN_OP_CUMULATIVE_SUM: return scan(call);
    case STEPDOWN_OP_MATMUL: return matmul(call);
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE: return convolve(call);
    case STEPDOWN_OP_MAX_POOL:
    case STEPDOWN_OP_MAX_POOL_INDICES:
    case STEPDOWN_OP_AVERAGE_POOL: return pool(call);
    case STEPDOWN_OP_SOFTMAX:
    case STEPDOWN_OP_LOG_SOFTMAX:
    case STEPDOWN_OP_LAYER_NORM: return normalise(call);
    default: return call.inputs.size() == 1 ? unary(call) : binary(call);
  }
}

void evaluate(Op op, const Attributes& attributes, std::span<const Tensor> inputs,
              const TensorType& type, std::byte* output) {
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back({input.type(), input.data()});
  compute({op, attributes, operands, type, output, STEPDOWN_NO_NODE});
}

}  // namespace stepdown::core::reference
