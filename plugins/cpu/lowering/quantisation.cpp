// From floats to 8-bit integers and back. The scale and the zero point can change with each run.

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/tuning.hpp"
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

View lower_quantisation_parameters(Compiler& compiler, const Group& group) {
  const plugin::Value& input = group.head->inputs[0];
  const Size count = input.count();
  const Size pieces = ceil_div(count, kMinPieceWork);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major({2}));

  Operands operands;
  const auto x = operands.add(compiler.dense(compiler.view(input)).place);
  const auto of_pieces = operands.add(compiler.scratch_floats(2 * pieces));
  const auto y = operands.add(result.place);
  const auto extremes = compiler.functions().extremes;
  compiler.add_kernel("range", operands.places(), [=](Addresses at) {
    parallel_for(pieces, kMinPieceWork, [&](Size begin, Size end) {
      for (Size piece = begin; piece < end; ++piece) {
        const Range part = part_of(count, piece, pieces);
        const Extremes found = extremes(x(at, part.begin), part.size());
        *of_pieces(at, 2 * piece) = found.least;
        *of_pieces(at, 2 * piece + 1) = found.largest;
      }
    });
    const Extremes of_all = extremes(of_pieces(at), 2 * pieces);
    const float low = arithmetic::kMin(of_all.least, 0.0F);
    const float high = arithmetic::kMax(of_all.largest, 0.0F);
    const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
    *y(at, 0) = scale;
    *y(at, 1) = std::rint(0 - low / scale);
  });
  return result;
}

}  // namespace stepdown::cpu
