// From floats to 8-bit integers and back. The scale and the zero point can change with each run.

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

View lower_quantisation(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const bool quantizes = node.op == STEPDOWN_OP_QUANTIZE;
  const bool is_signed = node.inputs[2].type == STEPDOWN_INT8;
  const Size count = node.output.count();
  const View input = compiler.dense(compiler.view(node.inputs[0]));
  View result = compiler.allocate(node.output.type, input.layout);

  Operands operands;
  const auto reals = operands.add(quantizes ? input.place : result.place);
  const auto bytes = operands.add<std::uint8_t>(quantizes ? result.place : input.place);
  const auto scale = operands.add(compiler.view(node.inputs[1]).place);
  const auto zero_byte = operands.add<std::uint8_t>(compiler.view(node.inputs[2]).place);
  const FunctionKernels kernels = compiler.functions();
  compiler.add_kernel(quantizes ? "quantize" : "dequantize", operands.places(), [=](Addresses at) {
    Quantisation how{.scale = *scale(at), .zero_point = *zero_byte(at), .is_signed = is_signed};
    if (is_signed && how.zero_point > INT8_MAX) how.zero_point -= 256;
    parallel_for(count, 1, [&](Size begin, Size end) {
      if (quantizes) {
        kernels.quantize(reals(at, begin), bytes(at, begin), end - begin, how);
      } else {
        kernels.dequantize(bytes(at, begin), reals(at, begin), end - begin, how);
      }
    });
  });
  return result;
}

}  // namespace stepdown::cpu
