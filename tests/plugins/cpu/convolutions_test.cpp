// The ways to convolve that are chosen by a layer's sizes, each at the edges of its tiles.

#include "tests/plugins/cpu/fixture.hpp"

namespace stepdown::test {
namespace {

class Convolutions : public KernelTest {
 protected:
  // Mostly small, as after a ReLU, with about one in `rarity` of any size.
  std::vector<std::int64_t> activations(const Shape& shape, int zero, unsigned rarity) {
    std::vector<std::int64_t> bytes(element_count(shape));
    for (std::int64_t& byte : bytes) {
      const auto any = static_cast<int>(random() % 256);
      byte = random() % rarity == 0 ? any : std::min(zero + any / 8, 255);
    }
    return bytes;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Convolutions, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(Convolutions, WinogradAlongALineOfAnyWidthAndDilation) {
  for (const int taps : {3, 4, 5, 7, 9, 11}) {
    for (const int dilation : {1, 3}) {
      const Shape w{one_of({16, 21, 70}), one_of({16, 19}), taps};
      const int extent = (taps - 1) * dilation;
      const Shape x{one_of({1, 2}), w[1], extent + one_of({256, 301})};
      SCOPED_TRACE(shape_text(x) + " by " + shape_text(w));
      const std::vector<NodeAttribute> attributes{
          {"dilations", Shape{dilation}},
          {"pads", Shape{one_of({0, extent / 2, extent + 2}), one_of({0, 1, extent / 2})}}};
      std::string y = conv(input(x), w, attributes);
      if (taps % 3 == 0) y = model.node("Add", {y, conv(input(x), w, attributes)});
      EXPECT_GE(check(activation(y))["line winograd"], 1);
    }
  }
}

TEST_P(Convolutions, WinogradAlongTheRowsOfAnImage) {
  for (const Shape& window : {Shape{5, 5}, Shape{1, 7}, Shape{3, 3}}) {
    SCOPED_TRACE(shape_text(window));
    const std::string y =
        conv(input({2, 17, 24, 29}), {20, 17, window[0], window[1]},
             {{"strides", Shape{2, 1}}, {"dilations", Shape{2, 1}}, {"pads", Shape{4, 2, 3, 1}}});
    EXPECT_GE(check(activation(y))["line winograd"], 1);
  }
}

TEST_P(Convolutions, TapsThatSeeOnlyPaddingAreSkipped) {
  for (const int dilation : {6, 12, 40}) {
    const Shape w{one_of({5, 40}), dilation == 12 ? 1100 : 64, 3, 3};
    const Shape x{one_of({1, 2}), w[1], 9, 13};
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w));
    const std::vector<NodeAttribute> attributes{{"dilations", Shape(2, dilation)},
                                                {"strides", Shape{1, dilation == 6 ? 2 : 1}},
                                                {"pads", Shape(4, dilation)}};
    const std::string y =
        model.node("Add", {conv(input(x), w, attributes), conv(input(x), w, attributes)});
    EXPECT_GE(check(activation(y))["product by taps"], 2);
  }
}

TEST_P(Convolutions, TransposedWithAWindowOfWholeCells) {
  for (int trial = 0; trial < 40; ++trial) {
    const bool is_line = trial % 2 == 0;
    const Shape strides =
        is_line ? Shape{one_of({1, 6, 8})} : Shape{one_of({1, 2}), one_of({2, 3})};
    Shape w{one_of({3, 24}), one_of({1, 5, 32})};
    Shape x{one_of({1, 2}), w[0]};
    Shape pads(2 * strides.size());
    Shape output_padding;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const auto stride = static_cast<int>(strides[axis]);
      w.push_back(std::int64_t{stride} * one_of({1, 2, 3}));
      x.push_back(axis + 1 < strides.size() ? 6 : one_of({16, 23}));
      pads[axis] = one_of({0, 1, stride, stride + 1});
      pads[axis + strides.size()] = one_of({0, 1, stride});
      output_padding.push_back(one_of({0, stride - 1}));
    }
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w) + ", less " + shape_text(pads));
    std::vector<std::string> inputs{input(x), weight(w)};
    if (trial % 3 != 0) inputs.push_back(weight({w[1]}));
    const std::string y =
        model.node("ConvTranspose", inputs,
                   {{"strides", strides}, {"pads", pads}, {"output_padding", output_padding}});
    EXPECT_GE(check(activation(y))["transposed convolution"], 1);
  }
}

// With scales of 1 the results are whole numbers below 2^24, so they must be exact.
TEST_P(Convolutions, QuantisedOnesAreExactForAnyBytesAndZeroPoint) {
  for (int trial = 0; trial < 60; ++trial) {
    const Shape w{one_of({3, 16, 150}), one_of({3, 8, 40}), one_of({1, 3}), one_of({1, 3})};
    const Shape x{one_of({1, 2}), w[1], one_of({5, 12}), one_of({6, 13})};
    const int zero = one_of({0, 0, 0, 1, 128, 255});
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w) + ", zero point " + std::to_string(zero));
    std::vector<std::int64_t> weights(element_count(w));
    for (std::int64_t& each : weights)
      each = trial % 2 == 0 ? one_of({-128, -128, 127}) : one_of({127, 127, -3, 50});
    const Tensor bytes = integers(x, activations(x, zero, one_of({1, 6, 20, 200})), STEPDOWN_UINT8);

    ModelWriter one;
    const std::string reals =
        one.node("DequantizeLinear", {one.input("x", x, STEPDOWN_UINT8), one.scalar(1),
                                      one.weight(integers({}, {zero}, STEPDOWN_UINT8))});
    const std::string filters = one.node(
        "DequantizeLinear", {one.weight(integers(w, weights, STEPDOWN_INT8)), one.scalar(1)});
    one.output(one.node("Conv", {reals, filters},
                        {{"strides", Shape{one_of({1, 2}), one_of({1, 2})}},
                         {"dilations", Shape{1, one_of({1, 2})}},
                         {"pads", Shape{one_of({0, 1}), one_of({0, 1}), 0, one_of({0, 2})}}}));
    Options threads = options();
    threads.set("threads", std::to_string(one_of({1, 2, 3})));
    ASSERT_TRUE(close(result_of(one, {{"x", bytes}}, threads),
                      result_of(one, {{"x", bytes}}, only("reference")), 0));
    if (backend() != "simd") continue;
    EXPECT_GE(kernels_of(one.bytes(), {{"x", bytes}})["integer product"], 1);
  }
}

}  // namespace
}  // namespace stepdown::test
