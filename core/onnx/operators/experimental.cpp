// The ops that ONNX called experimental, and removed in opset 10. Converters from Core ML and Keras
// wrote them into models that are still in use, such as Tiny YOLOv2.

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Results affine(const Context& in) { return {in[0] * in.real("alpha", 1) + in.real("beta", 0)}; }

Results scale_tensor(const Context& in) { return {in[0] * in.real("scale", 1)}; }

// alpha * f(beta * x)
template <Op Function>
Results scaled_twice(const Context& in) {
  if (in.find<float>("alpha") == nullptr || in.find<float>("beta") == nullptr)
    fail_invalid("It lacks its attribute 'alpha' or 'beta'.");
  return {apply(Function, in[0] * in.real("beta", 1)) * in.real("alpha", 1)};
}

Results scale_image(const Context& in) {
  const Value x = in[0];
  require_rank(x, 4, 4);
  const Value product = x * in.real("scale", 1);
  const auto* given = in.find<std::vector<float>>("bias");
  if (given == nullptr || given->empty()) return {product};
  const std::vector<double> biases(given->begin(), given->end());
  const Value bias = in.builder().constant(Tensor::of({x.type(), {std::ssize(biases)}}, biases));
  require_shape(bias, {x.size(1)}, "Its bias");
  return {product + reshape(bias, {x.size(1), 1, 1})};
}

// The border is left, top, right and bottom. A `scale` is the height and width to keep.
Results crop(const Context& in) {
  const Value x = in[0];
  require_rank(x, 4, 4);
  const Shape border = in.list("border");
  const Shape kept = in.list("scale", Shape());
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2))
    fail_invalid("Its 'border' is not 4 numbers, or its 'scale' not 2.");
  const auto cut = [&](Value image, std::size_t axis, Size before, Size after) {
    const Size size = image.shape()[axis];
    const Size rest = size - within(before, 0, size, "border");
    const Size length = kept.empty() ? rest - within(after, 0, rest, "border")
                                     : within(kept[axis - 2], 0, rest, "scale");
    return slice_axis(image, axis, before, length);
  };
  const Value rows = cut(x, 2, border[1], border[3]);
  return {cut(rows, 3, border[0], border[2])};
}

Results dynamic_slice(const Context& in) { return translate_as("Slice", in, in.inputs()); }

constexpr Operator kExperimentalOperators[] = {
    {"Affine", 1, 1, "alpha beta", in_float32<affine>},
    {"Crop", 1, 1, "border scale", crop},
    {"DynamicSlice", 3, 4, "", dynamic_slice},
    {"ImageScaler", 1, 1, "bias scale", in_float32<scale_image>},
    {"ParametricSoftplus", 1, 1, "alpha beta", in_float32<scaled_twice<STEPDOWN_OP_SOFTPLUS>>},
    {"Scale", 1, 1, "scale", scale_tensor},
    {"ScaledTanh", 1, 1, "alpha beta", in_float32<scaled_twice<STEPDOWN_OP_TANH>>},
};

}  // namespace

std::span<const Operator> experimental_operators() { return kExperimentalOperators; }

}  // namespace stepdown::core::onnx
